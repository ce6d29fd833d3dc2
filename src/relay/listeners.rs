//! The places inside that the relay listens on.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::net::Bridged;
use crate::base::Result;

/// The connection limit. With an upstream socket for each, it stays under 1,024 descriptors.
const MAX_CONNECTIONS: usize = 256;

/// The worker's loopback, as the host reaches it.
#[async_trait]
pub trait WorkerNetwork: Send + Sync {
    /// Listens there, and says which port was bound. The error is `Unsupported` if the engine or the
    /// kernel cannot listen so.
    async fn listen(&self, bind: Bind) -> Result<(u16, Listener)>;

    /// Connects to a server of the worker's. For 127.0.0.1 it may also be on `::1`.
    async fn dial(&self, address: SocketAddrV4) -> io::Result<Box<dyn Bridged>>;
}

/// What to listen on inside.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bind {
    /// This port of 127.0.0.1, or another if the worker shares the host's network.
    Port(u16),
    /// This very address, which is on loopback.
    Address(SocketAddrV4),
    /// Every port of these addresses. Each connection tells its destination.
    Network { first: Ipv4Addr, prefix: u8 },
    /// DNS queries, framed as over TCP.
    Resolver,
}

pub enum Listener {
    Tcp(std::net::TcpListener),
    Bridged(mpsc::Receiver<Box<dyn Bridged>>),
}

/// One of the limited places for a connection, held until its last operation has ended.
pub type ConnectionPermit = Arc<OwnedSemaphorePermit>;

pub struct Listeners {
    /// Each with the port that was bound.
    pub(super) open: Vec<(PortKey, u16)>,
    pub(super) permits: Arc<Semaphore>,
}

impl Default for Listeners {
    fn default() -> Self {
        Self { open: Vec::new(), permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

/// Identifies a listener. A grant that is given again finds its own by this.
#[derive(Debug, Clone, PartialEq)]
pub enum PortKey {
    Fixed(u16),
    /// The next free port of the relay's own range, for the grant with this id.
    Assigned(Arc<str>),
    /// One through which a host is reached without the proxy.
    Direct(Bind),
}

impl PortKey {
    /// Whether both name one socket.
    pub fn is_same(&self, other: &Self) -> bool {
        let plain = |key: &Self| match key {
            Self::Direct(Bind::Address(at)) if *at.ip() == Ipv4Addr::LOCALHOST => {
                Self::Fixed(at.port())
            }
            other => other.clone(),
        };
        plain(self) == plain(other)
    }
}
