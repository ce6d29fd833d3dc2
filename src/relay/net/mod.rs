//! Sockets: which addresses may be dialled, how, and how bytes are carried.

mod address;
pub mod dial;
mod echo;
pub mod pump;
mod stream;
mod tls;

pub use self::address::Reach;
pub use self::dial::Dialer;
pub use self::echo::Echo;
pub use self::stream::{Bridged, Stream};
