//! An attempt that this host runs for another: where its files lie, and how it meets its relay.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::protocol::{Order, Release, Tree};
use crate::attempt::Store;
use crate::attempt::doors::Doors;
use crate::attempt::resume::Recipe;
use crate::error::{Error, Result};
use crate::policy::Loaded;
use crate::workspace::Checkout;

pub struct Visit {
    pub order: Order,
    /// Given the doors at the gate; the relay on the other host then lets the worker go.
    pub(super) gate: Option<(oneshot::Sender<Arc<Doors>>, oneshot::Receiver<Release>)>,
}

/// Apart from the attempt's own directory, so that the work outlives `rm` and `gc` on this host.
pub fn directory(store: &Store, id: &str) -> Result<PathBuf> {
    match id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(store.root().join("guests").join(id)),
        false => Err(Error::new("that is not an attempt's id")),
    }
}

pub fn place_of(store: &Store, id: &str, tree: Tree) -> Result<PathBuf> {
    let name = match tree {
        Tree::Workspace => "tree",
        Tree::Home => "home",
    };
    Ok(directory(store, id)?.join(name))
}

impl Visit {
    /// The checkout is only where the worker sees its workspace: nothing is there on this host.
    pub fn recipe(&self) -> Result<(Checkout, Recipe)> {
        let root = PathBuf::from("/workspace").join(&self.order.project);
        let checkout = Checkout { cwd: root.join(&self.order.within), root, is_git: false };
        let recipe = Recipe::new(
            Loaded { policy: self.order.policy.clone(), files: Vec::new() },
            &checkout.cwd,
        );
        Ok((checkout, recipe))
    }

    /// The workspace and the home.
    pub fn trees(&self, store: &Store) -> Result<(PathBuf, PathBuf)> {
        Ok((
            place_of(store, &self.order.id, Tree::Workspace)?,
            place_of(store, &self.order.id, Tree::Home)?,
        ))
    }

    pub async fn meet_relay(&mut self, doors: Arc<Doors>) -> Result<Release> {
        let (offer, release) = self.gate.take().ok_or_else(super::link::lost)?;
        let _ = offer.send(doors);
        release.await.map_err(|_| super::link::lost())
    }
}
