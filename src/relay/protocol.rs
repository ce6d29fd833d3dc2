//! The trait through which the relay serves each kind of grant.

use async_trait::async_trait;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::active::{ActiveGrant, Resources};
use super::config::{Config, Variables};
use super::http::exchange::Exchange;
use super::listeners::{ConnectionPermit, PortKey};
use super::net::Stream;
use super::shared::Relay;
use crate::base::{BoxFuture, Result};
use crate::policy::grant::Url;

/// Serves one connection that came to a port inside.
pub type Handler = Box<dyn Fn(Relay, Stream, ConnectionPermit) -> BoxFuture<()> + Send + Sync>;

/// What leads the programs inside to the relay.
#[derive(Default)]
pub struct Inside {
    pub variables: BTreeMap<String, String>,
    /// Settings files, relative to the home.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
}

#[async_trait]
pub trait Protocol: Sync {
    /// Finds what the grant needs from the host. It is called once, when the grant is given.
    async fn prepare(&self, _: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        Ok(Box::new(()))
    }

    /// The port of the grant `id`, if it has one of its own, and what serves it. The port stays open
    /// after the grant has ended, so that the worker gets a refusal.
    fn listener(&self, _id: &str) -> Option<(PortKey, Handler)> {
        None
    }

    /// Adds what leads the worker's programs to the grant, whose own port is at `url`.
    fn configure(&self, _grant: &ActiveGrant, _url: &str, _inside: &mut Inside) {}

    /// Ranks the grant for a request to one of its origins, where grants of several kinds meet.
    fn affinity(&self, _exchange: &Exchange) -> u8 {
        1
    }

    /// Serves a request that came to `origin`, which is one of the grant's.
    async fn serve_at(&self, _origin: Url, _exchange: Exchange) {}

    /// Looks for further origins of the grant, since the worker asks for a host that none has.
    async fn discover(&self, _relay: &Relay, _grant: &ActiveGrant) {}

    /// Tells the worker how to use the grant `id`. `port` is the one that was bound for it.
    fn usage(&self, id: &str, port: u16) -> String;

    /// What the worker is told in place of the grant's scope, if that says too much of the host.
    fn scope_for_worker(&self) -> Option<String> {
        None
    }
}
