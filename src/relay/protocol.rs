//! The trait through which the relay serves each kind of grant.

use async_trait::async_trait;

use super::active::Resources;
use super::config::{Config, Variables};
use super::listeners::{ConnectionPermit, PortKey};
use super::net::Stream;
use super::shared::Relay;
use crate::base::{BoxFuture, Result};

/// Serves one connection that came to a port inside.
pub type Handler = Box<dyn Fn(Relay, Stream, ConnectionPermit) -> BoxFuture<()> + Send + Sync>;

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

    /// Tells the worker how to use the grant `id`. `port` is the one that was bound for it.
    fn usage(&self, id: &str, port: u16) -> String;

    /// What the worker is told in place of the grant's scope, if that says too much of the host.
    fn scope_for_worker(&self) -> Option<String> {
        None
    }
}
