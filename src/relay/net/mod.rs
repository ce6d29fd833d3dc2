//! Sockets: which addresses may be dialled, how, and how bytes are carried.

mod address;
mod dial;
mod echo;
mod pump;
mod stream;
mod tls;

pub use address::Reach;
pub use dial::Dialer;
pub use echo::Echo;
pub use pump::pump;
pub use stream::{Bridged, Stream};
