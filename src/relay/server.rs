//! Opens the relay's listeners inside, and tells the worker where they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::active::ActiveGrant;
use super::listeners::{Bind, Listeners, PortKey, WorkerNetwork};
use super::protocol::{Handler, Inside};
use super::shared::Relay;
use super::{accept, call, direct, dns, exec, kinds};
use crate::base::Result;
use crate::base::sync::lock;
use crate::policy::GrantSpec;
use crate::policy::grant::HOSTNAME;

const PROXY_PORT: u16 = 61080;
const CALL_PORT: u16 = 61081;

/// The ports that the relay wants on the worker's loopback.
pub fn wanted_ports(grants: &[GrantSpec]) -> Vec<u16> {
    let mut layout = [PROXY_PORT, CALL_PORT].map(|port| (PortKey::Fixed(port), port)).to_vec();
    for (key, _) in grants.iter().filter_map(|grant| kinds::of(grant).listener(grant.id())) {
        if let Bind::Port(port) = accept::wanted(&key, &layout)
            && !layout.iter().any(|(open, _)| open.is_same(&key))
        {
            layout.push((key, port));
        }
    }
    layout.into_iter().map(|(_, port)| port).collect()
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// The variables that lead the worker to the proxy.
///
/// The rest of loopback is not exempt, since a grant can name such an address of the host's. The
/// proxy sends what no grant names back inside.
fn proxy_variables(port: u16) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::from([("NODE_USE_ENV_PROXY".into(), "1".into())]);
    for (name, value) in [
        ("HTTP_PROXY", url(port)),
        ("HTTPS_PROXY", url(port)),
        ("NO_PROXY", format!("localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}")),
    ] {
        variables.extend([(name.to_ascii_lowercase(), value.clone()), (name.into(), value)]);
    }
    variables
}

impl Listeners {
    /// Opens what `grant` needs. Returns its port, if it has one of its own.
    pub async fn open_for(&mut self, relay: &Relay, active: &ActiveGrant) -> Result<Option<u16>> {
        let grant = &active.spec;
        direct::open_addresses(self, relay, active).await?;
        match kinds::of(grant).listener(grant.id()) {
            Some((key, handler)) => self.open(relay, key, handler).await.map(Some),
            None => Ok(None),
        }
    }
}

impl Relay {
    /// Opens every listener and starts to answer. Returns what leads the worker to them.
    pub async fn serve(&self, network: Arc<dyn WorkerNetwork>) -> Result<Inside> {
        let mut listeners = self.listeners.lock().await;
        *lock(&self.worker_network) = Some(network);
        let proxy: Handler =
            Box::new(|relay, stream, permit| Box::pin(kinds::tunnel::serve(relay, stream, permit)));
        let call: Handler =
            Box::new(|relay, stream, permit| Box::pin(call::serve(relay, stream, permit)));
        let dns: Handler =
            Box::new(|relay, stream, permit| Box::pin(dns::serve(relay, stream, permit)));
        let proxy_port = listeners.open(self, PortKey::Fixed(PROXY_PORT), proxy).await?;
        let call_port = listeners.open(self, PortKey::Fixed(CALL_PORT), call).await?;
        direct::if_possible(listeners.open(self, PortKey::Direct(Bind::Resolver), dns).await)?;
        let mut variables =
            BTreeMap::from([(exec::wire::PORT_VARIABLE.into(), call_port.to_string())]);
        if self.config.settings.proxy_variables != Some(false) {
            variables.extend(proxy_variables(proxy_port));
        }
        let (mut inside, grants) =
            (Inside { variables, home_files: Vec::new() }, self.state().active.clone());
        for (slot, active) in grants.iter().enumerate().take(self.config.grants.len()) {
            let port = listeners.open_for(self, active).await?;
            self.state().ledger.grants[slot].port = port;
            inside.variables.extend(active.spec.kind.terms().url_variable().zip(port.map(url)));
            kinds::of(&active.spec).configure(
                active,
                &port.map(url).unwrap_or_default(),
                &mut inside,
            );
        }
        Ok(inside)
    }
}
