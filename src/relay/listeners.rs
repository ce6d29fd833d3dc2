//! The loopback ports inside that the relay listens on.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::net::Bridged;
use crate::base::{BoxFuture, Result};

/// The connection limit. With an upstream socket for each, it stays under 1,024 descriptors.
const MAX_CONNECTIONS: usize = 256;

/// Binds a wanted port on the worker's loopback, and says which port it got.
pub type PortOpener = Box<dyn Fn(u16) -> BoxFuture<Result<(u16, Listener)>> + Send + Sync>;

pub enum Listener {
    Tcp(std::net::TcpListener),
    Bridged(mpsc::Receiver<Box<dyn Bridged>>),
}

/// One of the limited places for a connection, held until its last operation has ended.
pub type ConnectionPermit = Arc<OwnedSemaphorePermit>;

pub struct Listeners {
    pub(super) opener: Option<PortOpener>,
    /// Each with the port that was bound.
    pub(super) open: Vec<(PortKey, u16)>,
    pub(super) permits: Arc<Semaphore>,
}

impl Default for Listeners {
    fn default() -> Self {
        Self { opener: None, open: Vec::new(), permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

/// Identifies a port inside. A grant that is given again finds its port by this.
#[derive(Debug, Clone, PartialEq)]
pub enum PortKey {
    Fixed(u16),
    /// The next free one of the relay's own range, for the grant with this id.
    Assigned(Arc<str>),
}
