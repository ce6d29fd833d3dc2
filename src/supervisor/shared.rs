//! What the supervisor's tasks share while an attempt lives.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::sync::watch;

use super::checkpoints::Checkpoints;
use super::output::Viewers;
use super::publish::PublishRequest;
use crate::record::Evidence;
use crate::relay::Relay;
use crate::sandbox::{ProcessControl, Sandbox, Stopper};
use crate::store::execs::ExecLog;

pub struct SharedState {
    pub relay: Relay,
    pub stopper: Stopper,
    pub checkpoints: Checkpoints,
    pub execs: ExecLog,
    pub phase: watch::Sender<Phase>,
    /// The attached readers of standard output and of standard error.
    pub viewers: [Arc<Viewers>; 2],
    /// The way to type on the worker's terminal, if it has one.
    pub keyboard: Option<OwnedFd>,
}

#[derive(Clone)]
pub enum Phase {
    Starting,
    Running(Arc<Session>),
    Ending,
    Ended(Arc<Evidence>),
}

/// A sandbox whose worker runs.
pub struct Session {
    pub sandbox: Arc<dyn Sandbox>,
    pub worker: Arc<dyn ProcessControl>,
    /// Absent if the worker shares the host's network.
    pub publish: Option<mpsc::Sender<PublishRequest>>,
}
