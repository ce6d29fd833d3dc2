//! Opens the relay's ports inside, and accepts the worker's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};

use super::listeners::{Listener, Listeners, PortKey, PortOpener};
use super::net::{Bridged, Stream};
use super::protocol::Handler;
use super::shared::Relay;
use super::{call, exec, kinds};
use crate::base::{ErrorKind, Result, ResultExt, runtime};
use crate::policy::GrantSpec;

const PROXY_PORT: u16 = 61080;
const CALL_PORT: u16 = 61081;
const FIRST_HTTP_PORT: u16 = 61082;
const MAX_LISTENERS: usize = 128;

fn wanted_port(key: &PortKey, earlier: &[(PortKey, u16)]) -> u16 {
    let assigned = earlier.iter().filter(|(key, _)| matches!(key, PortKey::Assigned(_)));
    match key {
        PortKey::Fixed(port) => *port,
        PortKey::Assigned(_) => FIRST_HTTP_PORT + assigned.take(MAX_LISTENERS).count() as u16,
    }
}

/// The ports that the relay wants on the worker's loopback.
pub fn wanted_ports(grants: &[GrantSpec]) -> Vec<u16> {
    let mut layout = [PROXY_PORT, CALL_PORT].map(|port| (PortKey::Fixed(port), port)).to_vec();
    for (key, _) in grants.iter().filter_map(|grant| kinds::of(grant).listener(grant.id())) {
        let port = wanted_port(&key, &layout);
        layout.push((key, port));
    }
    layout.into_iter().map(|(_, port)| port).collect()
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// The variables that lead the worker to the proxy and to `immure call`.
fn environment(proxy_port: u16, call_port: u16) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::from([
        ("NODE_USE_ENV_PROXY".into(), "1".into()),
        (exec::wire::PORT_VARIABLE.into(), call_port.to_string()),
    ]);
    for (name, value) in [
        ("HTTP_PROXY", url(proxy_port)),
        ("HTTPS_PROXY", url(proxy_port)),
        ("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0".into()),
    ] {
        variables.extend([(name.to_ascii_lowercase(), value.clone()), (name.into(), value)]);
    }
    variables
}

impl Listeners {
    /// Opens the port of `grant`, if it has one of its own.
    pub async fn open_for(&mut self, relay: &Relay, grant: &GrantSpec) -> Result<Option<u16>> {
        match kinds::of(grant).listener(grant.id()) {
            Some((key, handler)) => self.open(relay, key, handler).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn close(&mut self) {
        self.opener = None;
    }

    async fn open(&mut self, relay: &Relay, key: PortKey, handler: Handler) -> Result<u16> {
        if let Some((_, port)) = self.open.iter().find(|(open, _)| *open == key) {
            return Ok(*port);
        }
        if self.open.len() >= MAX_LISTENERS + 2 {
            return Err(ErrorKind::LimitExceeded
                .error(format!("an attempt has at most {MAX_LISTENERS} http and port grants")));
        }
        let opener = self
            .opener
            .as_ref()
            .ok_or_else(|| ErrorKind::WrongState.error("the worker is not running"))?;
        let wanted = wanted_port(&key, &self.open);
        let failed = || format!("cannot listen on port {wanted} inside");
        let (port, listener) = opener(wanted).await.with_context(failed)?;
        let arrivals = Accepted::new(listener).with_context(failed)?;
        relay.spawn(receive(relay.clone(), handler, arrivals, self.permits.clone()));
        self.open.push((key, port));
        Ok(port)
    }
}

impl Relay {
    /// Opens every port and starts to answer. Returns the worker's environment variables.
    pub async fn serve(&self, opener: PortOpener) -> Result<BTreeMap<String, String>> {
        let mut listeners = self.listeners.lock().await;
        listeners.opener = Some(opener);
        let proxy: Handler =
            Box::new(|relay, stream, permit| Box::pin(kinds::tunnel::serve(relay, stream, permit)));
        let call: Handler =
            Box::new(|relay, stream, permit| Box::pin(call::serve(relay, stream, permit)));
        let proxy_port = listeners.open(self, PortKey::Fixed(PROXY_PORT), proxy).await?;
        let call_port = listeners.open(self, PortKey::Fixed(CALL_PORT), call).await?;
        let mut variables = environment(proxy_port, call_port);
        for (slot, grant) in self.config.grants.iter().enumerate() {
            let port = listeners.open_for(self, grant).await?;
            self.state().ledger.grants[slot].port = port;
            variables.extend(grant.kind.terms().url_variable().map(Into::into).zip(port.map(url)));
        }
        Ok(variables)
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
