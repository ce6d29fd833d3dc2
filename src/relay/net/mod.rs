//! Sockets: which addresses may be dialled, how, and how bytes are carried.

mod address;
mod certifier;
pub mod dial;
mod echo;
mod hello;
mod proxy;
pub mod pump;
mod stream;
mod tls;

pub use self::address::{Reach, is_localhost};
pub use self::certifier::{Certifier, HandshakeError};
pub use self::dial::Dialer;
pub use self::echo::Echo;
pub use self::hello::HelloCheck;
pub use self::proxy::unusable_proxy;
pub use self::stream::{Bridged, Stream};
