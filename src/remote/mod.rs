//! `--remote`: the sandbox on another host, with the relay, the record and the logs on this one.
//!
//! The client runs `immure serve` there through the user's `ssh`, `kubectl` or `srun`. The server
//! gets a copy of the workspace, but no path of the checkout, no credential and no grant. The client
//! trusts nothing that it sends: sizes are bounded, and trees go through the workspace's receiver.
//!
//! | layer | client | server |
//! |---|---|---|
//! | the attempt | `backend`, `recovery`, `client` | `server`, `hosting` |
//! | its streams | `link`, `protocol`, `transfer` | the same |
//! | one stream that survives breaks | `session`, `connection` | `session`, `holder` |
//! | what carries that | `route`: `ssh`, `kubernetes`, `slurm` | |

mod address;
pub mod backend;
mod checkpoint;
mod client;
mod cluster;
mod connection;
mod enforcement;
mod holder;
mod hosting;
pub mod kubernetes;
mod link;
mod protocol;
mod recovery;
mod route;
mod server;
mod session;
mod slurm;
pub mod snapshots;
mod ssh;
mod tool;
mod transfer;

pub use self::holder::{front, hold};
pub use self::protocol::COMMAND;
