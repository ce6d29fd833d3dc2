//! Opens one listener inside, and accepts the worker's connections on it.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};

use super::listeners::{Bind, Listener, Listeners, PortKey};
use super::net::{Bridged, Stream};
use super::protocol::Handler;
use super::shared::Relay;
use crate::base::{ErrorKind, Result, ResultExt, runtime};

const FIRST_HTTP_PORT: u16 = 61082;
/// The limit on the ports of grants, and again on the listeners that lead to hosts directly.
const MAX_LISTENERS: usize = 128;
/// The listeners of each sort that are the relay's own, beyond that limit.
const OWN_LISTENERS: usize = 2;

/// What to listen on for `key`, after the `earlier` listeners.
pub fn wanted(key: &PortKey, earlier: &[(PortKey, u16)]) -> Bind {
    let assigned = earlier.iter().filter(|(key, _)| matches!(key, PortKey::Assigned(_)));
    match key {
        PortKey::Fixed(port) => Bind::Port(*port),
        PortKey::Assigned(_) => {
            Bind::Port(FIRST_HTTP_PORT + assigned.take(MAX_LISTENERS).count() as u16)
        }
        PortKey::Direct(bind) => *bind,
    }
}

impl Listeners {
    /// Has `handler` serve the listener `key`, unless that is open already. Returns its port.
    pub(super) async fn open(
        &mut self,
        relay: &Relay,
        key: PortKey,
        handler: Handler,
    ) -> Result<u16> {
        if let Some((_, port)) = self.open.iter().find(|(open, _)| open.is_same(&key)) {
            return Ok(*port);
        }
        let is_direct = |key: &PortKey| matches!(key, PortKey::Direct(_));
        let alike = self.open.iter().filter(|(open, _)| is_direct(open) == is_direct(&key));
        if alike.count() >= MAX_LISTENERS + OWN_LISTENERS {
            let what = if is_direct(&key) { "listeners for hosts" } else { "http and port grants" };
            return Err(ErrorKind::LimitExceeded
                .error(format!("an attempt has at most {MAX_LISTENERS} {what}")));
        }
        let network = relay
            .network()
            .ok_or_else(|| ErrorKind::WrongState.error("the worker is not running"))?;
        let bind = wanted(&key, &self.open);
        let failed = || match bind {
            Bind::Port(port) => format!("cannot listen on port {port} inside"),
            Bind::Address(address) => format!("cannot listen on {address} inside"),
            _ => "cannot listen inside".into(),
        };
        let (port, listener) = network.listen(bind).await.with_context(failed)?;
        let arrivals = Accepted::new(listener).with_context(failed)?;
        relay.spawn(receive(relay.clone(), handler, arrivals, self.permits.clone()));
        self.open.push((key, port));
        Ok(port)
    }
}

enum Accepted {
    Tcp(TcpListener),
    Bridged(mpsc::Receiver<Box<dyn Bridged>>),
}

impl Accepted {
    fn new(listener: Listener) -> std::io::Result<Self> {
        match listener {
            Listener::Tcp(listener) => {
                listener.set_nonblocking(true)?;
                // The standard backlog of 128 would make a burst of clients wait a second.
                rustix::net::listen(&listener, 1024)?;
                TcpListener::from_std(listener).map(Self::Tcp)
            }
            Listener::Bridged(receiver) => Ok(Self::Bridged(receiver)),
        }
    }

    async fn next(&mut self) -> Option<Stream> {
        match self {
            Self::Bridged(receiver) => receiver.recv().await.map(Stream::bridged),
            Self::Tcp(listener) => Some(Stream::tcp(runtime::accept(|| listener.accept()).await.0)),
        }
    }
}

async fn receive(relay: Relay, handler: Handler, mut arrivals: Accepted, permits: Arc<Semaphore>) {
    while let Some(stream) = arrivals.next().await {
        // At the connection limit the stream is dropped, which resets it.
        let Ok(permit) = permits.clone().try_acquire_owned().map(Arc::new) else { continue };
        relay.spawn(handler(relay.clone(), stream, permit));
    }
}
