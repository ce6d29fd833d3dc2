//! JSON-RPC 2.0 on standard input and output, for many sandboxes at once.
//!
//! `transport` moves lines, `server` makes a task of each request, and `methods` lists what can be
//! asked. All requests share one event loop, and each sandbox has a thread for its supervisor.
//!
//! Bytes are pulled: a stream moves only when its client asks for the next part. So a slow reader
//! holds up its own command, and neither another stream nor memory.

mod authority;
mod call;
mod create;
mod events;
mod files;
mod gc;
mod limits;
mod logs;
mod message;
mod methods;
mod processes;
mod review;
mod sandboxes;
mod server;
mod session;
mod state;
mod transport;

pub use self::methods::schema;
pub use self::server::serve;
