//! Git's HTTP protocol towards the worker, and the user's own git towards the remote.

mod forge;
mod remote;
pub mod wire;

pub use self::forge::Forge;
pub use self::remote::Remote;
