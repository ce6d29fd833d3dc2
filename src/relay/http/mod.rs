//! The HTTP server behind the proxy and behind each grant that carries HTTP, and its client.
//!
//! Every request is parsed, authorised by itself and written anew, so no framing, header or
//! pipelined request of the worker's passes unread.

mod body;
pub mod encoding;
pub mod exchange;
pub mod forward;
pub mod headers;
mod link;
mod own;
pub mod pool;
mod reply;
mod server;
pub mod upstream;

pub use self::body::RequestBody;
pub use self::reply::ErrorStyle;
pub use self::server::{handler, serve, serve_http1};
