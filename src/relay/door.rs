//! Doors: the loopback ports inside through which a worker reaches the relay.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::net::{Bridged, Stream};
use super::{Relay, exec, http, port};
use crate::error::{Context, Error, Result};
use crate::policy::grant::{GrantKind, GrantSpec};

const PROXY_PORT: u16 = 61080;
const CALL_PORT: u16 = 61081;
const FIRST_HTTP_PORT: u16 = 61082;
const MOST_DOORS: usize = 128;

/// With an upstream socket for each, this stays under the usual limit of 1,024 descriptors.
const MOST_CONNECTIONS: usize = 256;

/// Binds a wanted port on the worker's loopback, and says which port it got.
pub type DoorOpener =
    Box<dyn Fn(u16) -> Pin<Box<dyn Future<Output = Result<(u16, Listener)>> + Send>> + Send + Sync>;

pub enum Listener {
    Tcp(std::net::TcpListener),
    Bridged(mpsc::Receiver<Box<dyn Bridged>>),
}

/// One of the limited places for a connection, held until its last operation has ended.
pub type Seat = Arc<OwnedSemaphorePermit>;

#[derive(Debug, Clone, PartialEq)]
enum Door {
    Proxy,
    Call,
    Http(Arc<str>),
    Port(u16),
}

impl Door {
    fn of(grant: &GrantSpec) -> Option<Self> {
        match &grant.kind {
            GrantKind::Http(_) => Some(Self::Http(grant.id().into())),
            GrantKind::Port(port) => Some(Self::Port(port.listen)),
            GrantKind::Tunnel(_) | GrantKind::Exec(_) => None,
        }
    }

    fn wanted_port(&self, earlier: &[(Self, u16)]) -> u16 {
        match self {
            Self::Proxy => PROXY_PORT,
            Self::Call => CALL_PORT,
            Self::Port(listen) => *listen,
            Self::Http(_) => {
                let before = earlier.iter().filter(|(door, _)| matches!(door, Self::Http(_)));
                FIRST_HTTP_PORT + before.take(MOST_DOORS).count() as u16
            }
        }
    }
}

fn layout(grants: &[GrantSpec]) -> Vec<(Door, u16)> {
    let mut layout = Vec::new();
    for door in [Door::Proxy, Door::Call].into_iter().chain(grants.iter().filter_map(Door::of)) {
        let port = door.wanted_port(&layout);
        layout.push((door, port));
    }
    layout
}

/// The ports that the relay wants on the worker's loopback.
pub fn doors(grants: &[GrantSpec]) -> Vec<u16> {
    layout(grants).into_iter().map(|(_, port)| port).collect()
}

/// The worker's variables, given the port that was bound for each wanted one.
pub fn environment(grants: &[GrantSpec], bound: impl Fn(u16) -> u16) -> BTreeMap<String, String> {
    let url = |wanted| format!("http://127.0.0.1:{}", bound(wanted));
    let mut variables = BTreeMap::from([
        ("NODE_USE_ENV_PROXY".into(), "1".into()),
        (exec::wire::PORT_VARIABLE.into(), bound(CALL_PORT).to_string()),
    ]);
    for (name, value) in [
        ("HTTP_PROXY", url(PROXY_PORT)),
        ("HTTPS_PROXY", url(PROXY_PORT)),
        ("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0".into()),
    ] {
        variables.extend([(name.to_ascii_lowercase(), value.clone()), (name.into(), value)]);
    }
    let with_doors = grants.iter().filter(|grant| Door::of(grant).is_some());
    for (grant, (_, port)) in with_doors.zip(layout(grants).into_iter().skip(2)) {
        if let GrantKind::Http(http) = &grant.kind {
            variables.extend(http.url_env.clone().map(|name| (name, url(port))));
        }
    }
    variables
}

pub struct Doors {
    opener: Option<DoorOpener>,
    /// Each with the port that was bound. A door stays open after its grant, to give the refusal.
    open: Vec<(Door, u16)>,
    seats: Arc<Semaphore>,
}

impl Default for Doors {
    fn default() -> Self {
        Self { opener: None, open: Vec::new(), seats: Arc::new(Semaphore::new(MOST_CONNECTIONS)) }
    }
}

impl Doors {
    /// The port that leads to `grant`, if it has a door of its own.
    pub async fn open_for(&mut self, relay: &Relay, grant: &GrantSpec) -> Result<Option<u16>> {
        match Door::of(grant) {
            Some(door) => self.open(relay, door).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn close(&mut self) {
        self.opener = None;
    }

    async fn open(&mut self, relay: &Relay, door: Door) -> Result<u16> {
        if let Some((_, port)) = self.open.iter().find(|(open, _)| *open == door) {
            return Ok(*port);
        }
        if self.open.len() >= MOST_DOORS + 2 {
            return Err(Error::new(format!(
                "an attempt has at most {MOST_DOORS} http and port grants"
            )));
        }
        let opener = self.opener.as_ref().ok_or_else(|| Error::new("the worker is not running"))?;
        let wanted = door.wanted_port(&self.open);
        let failed = || format!("cannot listen on port {wanted} inside");
        let (port, listener) = opener(wanted).await.with_context(failed)?;
        let arrivals = Arrivals::new(listener).with_context(failed)?;
        relay.spawn(receive(relay.clone(), door.clone(), arrivals, self.seats.clone()));
        self.open.push((door, port));
        Ok(port)
    }
}

impl Relay {
    /// Opens every door and starts to answer. Returns the worker's variables.
    pub async fn serve(&self, opener: DoorOpener) -> Result<BTreeMap<String, String>> {
        let mut doors = self.doors.lock().await;
        doors.opener = Some(opener);
        let grants = &self.config.grants;
        let mut bound = BTreeMap::new();
        for (door, wanted) in layout(grants) {
            bound.insert(wanted, doors.open(self, door).await?);
        }
        for (slot, grant) in grants.iter().enumerate() {
            let port = doors.open_for(self, grant).await?;
            self.state().ledger.grants[slot].port = port;
        }
        Ok(environment(grants, |wanted| bound[&wanted]))
    }
}

enum Arrivals {
    Tcp(TcpListener),
    Bridged(mpsc::Receiver<Box<dyn Bridged>>),
}

impl Arrivals {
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
            Self::Tcp(listener) => loop {
                match listener.accept().await {
                    Ok((stream, _)) => return Some(Stream::tcp(stream)),
                    // Out of descriptors, most likely: wait for some to be closed.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            },
        }
    }
}

async fn receive(relay: Relay, door: Door, mut arrivals: Arrivals, seats: Arc<Semaphore>) {
    while let Some(stream) = arrivals.next().await {
        // With every seat taken the stream is dropped, which resets it.
        let Ok(seat) = seats.clone().try_acquire_owned().map(Arc::new) else { continue };
        let own = relay.clone();
        match &door {
            Door::Proxy => relay.spawn(http::serve(own, None, stream, seat)),
            Door::Http(grant) => relay.spawn(http::serve(own, Some(grant.clone()), stream, seat)),
            Door::Call => relay.spawn(exec::serve(own, stream, seat)),
            Door::Port(listen) => relay.spawn(port::serve(own, *listen, stream, seat)),
        }
    }
}
