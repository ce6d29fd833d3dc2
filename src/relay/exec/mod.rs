//! Runs commands on the host, for `exec` grants and for credentials.

pub mod keeper;
pub mod keys;
mod program;
#[path = "../../init/call/wire.rs"]
pub mod wire;

pub use self::keeper::{Keeper, MAX_COMMANDS};
pub use self::keys::inherit_keys;
pub use self::program::{Program, is_hostile};
