//! An attempt's settings, and the relay and the first record that are made from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::events::EventSender;
use crate::base::Error;
use crate::base::{Result, ResultExt};
use crate::host;
use crate::host::mirror::Repository;
use crate::host::process::Identity;
use crate::policy::GrantSpec;
use crate::policy::grant::HostRule;
use crate::record::evidence::{self, VERSION};
use crate::record::{EventKind, Evidence, Limits, State};
use crate::relay::{ASK_WAIT, Certifier, Config, Relay, SharedBudget};
use crate::sandbox::{ProcessRegistry, ProcessRole, SandboxSpec, WorkspaceCopy};
use crate::store::AttemptDir;
use crate::store::attempt::RELAY;
use crate::store::root::{ATTEMPTS, HOMES, ROOTS, WORKSPACES};
use crate::store::{ResolvedPolicy, Resumed, Store};
use crate::workspace::POOL;

pub struct RunContext {
    pub spec: SandboxSpec,
    pub store: Store,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub policy: ResolvedPolicy,
    pub copy: WorkspaceCopy,
    pub resumed: Option<Resumed>,
    /// The attempt that this is a fork of, and the checkpoint.
    pub forked: Option<(AttemptDir, Option<u32>)>,
    pub checkpoint_interval: Option<Duration>,
    /// Why the attempt can have no checkpoints, if it is so.
    pub no_checkpoints: Option<Error>,
    pub side_traffic: Vec<HostRule>,
    /// The authority that the sandbox trusts, until the relay takes it.
    pub certifier: Option<Certifier>,
    pub repository: Option<Arc<dyn Repository>>,
    /// Whether the command line gave a budget.
    pub has_own_budget: bool,
    pub shared_budget: Option<Arc<SharedBudget>>,
    /// Whether a request that no grant covers waits for the user.
    pub ask: bool,
    /// Whether nothing is kept afterwards, not even the work.
    pub remove: bool,
    /// What the policy asks for and does not get, for the evidence.
    pub gaps: Vec<String>,
}

impl RunContext {
    pub(super) async fn open_relay(
        &self,
        certifier: Option<Certifier>,
        grants: &[GrantSpec],
        evidence: &Evidence,
        events: &EventSender,
        registry: &Arc<ProcessRegistry>,
    ) -> Result<Relay> {
        let writable = self.spec.policy.filesystem.write.iter().map(|path| host::resolve(path));
        let (events, registry) = (events.clone(), registry.clone());
        Relay::open(Config {
            context: self.store.context().clone(),
            dir: self.spec.paths.dir.join(RELAY),
            attempt: evidence.name.clone().unwrap_or_else(|| self.spec.paths.id.clone()),
            checkout: self.spec.checkout.root.clone(),
            forbidden: writable
                .chain(
                    [ATTEMPTS, WORKSPACES, HOMES, ROOTS, POOL]
                        .map(|kind| self.store.root().join(kind)),
                )
                .collect(),
            init: crate::init::install(self.store.root())?,
            grants: grants.to_vec(),
            settings: self.spec.policy.relay.clone(),
            certifier,
            agent: self.spec.policy.agent.clone(),
            repository: self.repository.clone(),
            ask: self.ask.then_some(ASK_WAIT),
            side_traffic: self.side_traffic.clone(),
            inherit: match (&self.resumed, &self.forked) {
                (Some(resumed), _) => resumed.attempt.receipt_logs(false)?,
                (_, Some((origin, _))) => origin.receipt_logs(true)?,
                _ => Vec::new(),
            },
            has_own_budget: self.has_own_budget,
            shared_budget: self.shared_budget.clone(),
            on_event: Box::new(move |event| events.announce(EventKind::Relay(event))),
            on_command: Box::new(move |pid| {
                registry.add(ProcessRole::Command, pid as i32).map(drop)
            }),
        })
        .await
    }

    pub(super) fn first_evidence(&self, limits: Limits) -> Result<Evidence> {
        // A successor must sort after its predecessor, even if the clock was set back.
        let earlier = self.resumed.as_ref().map(|resumed| resumed.evidence.created);
        let earliest =
            earlier.and_then(|created| created.checked_add(Duration::from_nanos(1)).ok());
        Ok(Evidence {
            version: VERSION,
            id: self.spec.paths.id.clone(),
            name: self.name.clone().or_else(|| self.resumed.as_ref()?.name()),
            engine: self.spec.engine,
            remote: None,
            allocation: None,
            state: State::Starting,
            outcome: None,
            command: evidence::words(&self.spec.command),
            checkout: self.spec.checkout.root.to_string_lossy().into(),
            created: Timestamp::now().max(earliest.unwrap_or_default()),
            started: None,
            ended: None,
            immure: env!("CARGO_PKG_VERSION").into(),
            init_sha256: String::new(),
            tools: Vec::new(),
            image: None,
            user: None,
            writable_root: self.spec.policy.writable_root == Some(true),
            workspace_from: self.spec.policy.workspace_from.clone(),
            policy_files: self.policy.files.clone(),
            limits,
            supervisor: Identity::of(std::process::id() as i32).context("cannot read /proc")?,
            axes: BTreeMap::new(),
            observed: None,
            reported: None,
            gaps: self.gaps.clone(),
            settlement: None,
            relay: None,
            changes: None,
            size: None,
            workspace: Some(
                self.resumed
                    .as_ref()
                    .map_or(&self.spec.paths.id, |earlier| &earlier.attempt.marker().workspace)
                    .clone(),
            ),
            home_repositories: Vec::new(),
            agent: self.spec.policy.agent.clone(),
            forked_from: self.forked.as_ref().map(|(origin, checkpoint)| match checkpoint {
                Some(number) => format!("{}@{number}", origin.id()),
                None => origin.id().into(),
            }),
            debug: self.spec.policy.debug == Some(true),
            published: Vec::new(),
            hints: Vec::new(),
            labels: self.labels.clone(),
            execs: Vec::new(),
            resumed_from: self.resumed.as_ref().map(|resumed| resumed.attempt.id().to_owned()),
            resumed_by: None,
        })
    }
}
