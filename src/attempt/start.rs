//! Starting an attempt: its relay and its record first, and then its confinement.

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::client::pipe;
use super::events::{Announcer, Happening, Lifecycle, Listener};
use super::evidence::{self, Evidence, Outcome, OutcomeKind, REFUSED_STATUS, State};
use super::finish::Running;
use super::live::{Live, Phase, Stop, Stopper};
use super::prepare::{Common, Prepared, Site};
use super::roster::{Part, Roster};
use super::session::{Pending, Session};
use super::store::{ATTEMPTS, HOMES, WORKSPACES};
use super::stored::{self, Stored};
use super::supervisor::Supervisor;
use super::{Confinement, control, lockdown, publish};
use crate::engine::Tools;
use crate::error::{Context, Error, Result};
use crate::host::process::Identity;
use crate::limits::Limits;
use crate::policy::grant::GrantKind;
use crate::policy::preset::MODEL_GRANT;
use crate::relay::{self, Relay};
use crate::terminal::WindowSize;
use crate::workspace;

/// How an attempt is joined to its caller.
pub struct Wiring {
    pub stdin: PipeReader,
    /// The size of the worker's terminal, and whether standard error goes there too.
    pub terminal: Option<(WindowSize, bool)>,
    /// The other end of `stdin`, for those who attach to a terminal.
    pub keyboard: Option<OwnedFd>,
    pub stopper: Stopper,
    pub listener: Listener,
}

/// An attempt that has its record, and no worker yet.
pub(super) struct Starting {
    pub common: Common,
    pub supervisor: Supervisor,
    pub roster: Arc<Roster>,
    pub terminal: Option<(WindowSize, bool)>,
    copying: Option<JoinHandle<Result<()>>>,
}

/// A worker that has been let go, and the end that it will come to by itself.
pub(super) type Released = (Session, Pending<Stop>);

impl Prepared {
    /// Returns once the worker runs. After an error nothing runs, and a record is left only if the
    /// gate had something to say.
    pub async fn start(self, tools: Tools, wiring: Wiring) -> Result<Running> {
        let Self { common, site, .. } = self;
        let announcer = Announcer { attempt: common.id.clone(), listener: wiring.listener };
        let roster = Arc::new(Roster::in_directory(&common.dir()));
        let evidence = match &site {
            Site::Here(here) => {
                here.describe(common.first_evidence(here.plan.limits.clone())?, &tools)
            }
            Site::Away(outing) => common.first_evidence(outing.limits.clone())?,
        };
        let [(stdout, output), (stderr, errors)] = [pipe()?, pipe()?];
        let stdio = [wiring.stdin.into(), output.into(), errors.into()];
        let mut published = Vec::new();
        for port in common.recipe.policy.publish.iter().filter(|_| common.request.visit.is_none()) {
            published.push((*port, publish::bind(*port).await?));
        }
        let record = async {
            let relay = common.open_relay(&evidence, &announcer, &roster).await?;
            Ok((relay, common.store.create(&evidence, &common.recipe)?))
        };
        let leave_nothing = |_: &Error| drop(workspace::remove_tree(&common.dir()));
        let (relay, (stored, lock)) = record.await.inspect_err(leave_nothing)?;
        common.store.keep_ballast();
        announcer.lifecycle(Lifecycle::Starting);
        let live = Arc::new(Live {
            stored: stored.clone(),
            relay,
            stopper: wiring.stopper.clone(),
            phase: watch::Sender::new(Phase::Starting),
            viewers: Default::default(),
            keyboard: wiring.keyboard,
        });
        let supervisor =
            Supervisor::new(stored, lock, evidence, live, announcer, common.request.remove);
        let mut starting =
            Starting { common, supervisor, roster, terminal: wiring.terminal, copying: None };

        let bring_up = async {
            match site {
                Site::Here(here) => here.bring_up(&mut starting, &tools, stdio).await,
                Site::Away(outing) => outing.bring_up(&mut starting, stdio).await,
            }
        };
        let released = tokio::select! {
            biased;
            stop = wiring.stopper.asked() => Err((stop.outcome, Error::new("stopped before the worker started"))),
            released = bring_up => released.map_err(|error| (Outcome::new(OutcomeKind::Refused, REFUSED_STATUS, Some(error.clone())), error)),
        };
        let (session, end) = match released {
            Ok((session, end)) => (Arc::new(session), end),
            Err((outcome, error)) => {
                let _ = starting.await_copy();
                starting.supervisor.abandon(outcome, starting.common.resumed.as_ref()).await;
                return Err(error);
            }
        };
        let supervisor = starting.supervisor;
        supervisor.announcer.lifecycle(Lifecycle::Running);
        for (port, listener) in published {
            tokio::spawn(publish::serve(listener, port, session.clone()));
            supervisor.announcer.lifecycle(Lifecycle::Published { port });
        }
        supervisor.live.phase.send_replace(Phase::Running(session));
        Ok(Running::new(supervisor, end, [stdout, stderr]))
    }
}

impl Starting {
    pub fn stored(&self) -> &Stored {
        &self.supervisor.stored
    }

    /// Starts copying the checkout on a thread, unless a resumed attempt kept its workspace.
    pub fn begin_workspace(&mut self) -> Result<()> {
        if let Some(survey) = self.common.survey.take() {
            let (dir, confinement) =
                (self.stored().workspace_dir(), Confinement::of(&self.supervisor.evidence));
            survey.scaffold(&dir)?;
            let copy =
                std::thread::Builder::new().spawn(move || survey.populate(&dir, &confinement));
            self.copying = Some(copy.context("cannot start copying the checkout")?);
        }
        Ok(())
    }

    /// Blocks: the copy cannot be abandoned, since it would go on writing into a removed directory.
    pub fn await_copy(&mut self) -> Result<()> {
        let failed = |_| Err(Error::new("copying the checkout failed"));
        self.copying.take().map_or(Ok(()), |copy| copy.join().unwrap_or_else(failed))
    }

    pub fn open_for_business(&mut self) -> Result<()> {
        let socket = control::bind(&self.stored().dir())?;
        self.supervisor.control =
            Some(tokio::spawn(control::serve(socket, self.supervisor.live.clone())));
        Ok(())
    }

    /// The last checks before the worker is let go.
    pub async fn clear_for_release(&mut self) -> Result<()> {
        self.await_copy()?;
        // `lockdown on` sets its switch and then lists attempts; this one was listed before now.
        lockdown::refuse_if_on(&self.common.store)?;
        // A stop that came during the copy gets its turn before the worker does.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Where a preset's agent finds its model, among the relay's `variables`.
    pub fn model_url(&self, variables: &BTreeMap<String, String>) -> Option<String> {
        match &self.common.grants.iter().find(|grant| grant.id() == MODEL_GRANT)?.kind {
            GrantKind::Http(http) => variables.get(http.url_env.as_ref()?).cloned(),
            _ => None,
        }
    }
}

impl Common {
    async fn open_relay(
        &self,
        evidence: &Evidence,
        announcer: &Announcer,
        roster: &Arc<Roster>,
    ) -> Result<Relay> {
        let writable =
            self.recipe.policy.filesystem.write.iter().map(|path| crate::host::resolve(path));
        let (announcer, roster) = (announcer.clone(), roster.clone());
        Relay::open(relay::Config {
            dir: self.dir().join(stored::RELAY),
            attempt: evidence.name.clone().unwrap_or_else(|| self.id.clone()),
            checkout: self.checkout.root.clone(),
            forbidden: writable
                .chain([ATTEMPTS, WORKSPACES, HOMES].map(|kind| self.store.root().join(kind)))
                .collect(),
            init: crate::init::install(self.store.root())?,
            grants: self.grants.clone(),
            settings: self.recipe.policy.relay.clone(),
            ask: self.request.ask.then_some(relay::ASK_WAIT),
            inherit: self
                .resumed
                .as_ref()
                .map_or(Ok(Vec::new()), |resumed| resumed.receipt_logs())?,
            on_event: Box::new(move |event| announcer.announce(Happening::Relay(event))),
            on_command: Box::new(move |pid| roster.add(Part::Command, pid as i32).map(drop)),
        })
        .await
    }

    fn first_evidence(&self, limits: Limits) -> Result<Evidence> {
        // A successor must sort after its predecessor, even if the clock was set back.
        let earlier = self.resumed.as_ref().map(|resumed| resumed.evidence.created);
        let earliest =
            earlier.and_then(|created| created.checked_add(Duration::from_nanos(1)).ok());
        Ok(Evidence {
            version: evidence::VERSION,
            id: self.id.clone(),
            name: self.request.name.clone().or_else(|| self.resumed.as_ref()?.name()),
            engine: self.engine,
            remote: self.request.remote.clone(),
            state: State::Starting,
            outcome: None,
            command: evidence::words(&self.request.command),
            checkout: self.checkout.root.to_string_lossy().into(),
            created: Timestamp::now().max(earliest.unwrap_or_default()),
            started: None,
            ended: None,
            immure: env!("CARGO_PKG_VERSION").into(),
            init_sha256: String::new(),
            tools: Vec::new(),
            image: None,
            policy_files: self.recipe.files.clone(),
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
            workspace: Some(self.workspace_id().into()),
            home_repositories: Vec::new(),
            resumed_from: self.resumed.as_ref().map(|resumed| resumed.stored.id().to_owned()),
            resumed_by: None,
        })
    }
}
