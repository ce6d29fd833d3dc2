//! An attempt that is to run on another host: what that host is told, and how it is started.

use std::os::fd::OwnedFd;
use std::time::Duration;

use super::protocol::{Order, Release};
use super::{Away, ssh};
use crate::attempt::evidence::Outcome;
use crate::attempt::live::Stop;
use crate::attempt::prepare::Common;
use crate::attempt::roster::Part;
use crate::attempt::session::{Place, Session, Steering};
use crate::attempt::start::{Released, Starting};
use crate::attempt::stored;
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::limits::Limits;
use crate::policy::{Policy, preset};
use crate::units::Size;
use crate::{dirs, relay};

pub struct Outing {
    host: String,
    order: Order,
    /// As they were asked for. The other host says what it enforces.
    pub limits: Limits,
}

impl Outing {
    pub(in crate::attempt) fn plan(common: &mut Common, here: &Host, host: String) -> Result<Self> {
        ssh::check_host(&host)?;
        let (policy, root) = (&common.recipe.policy, &common.checkout.root);
        let chosen =
            policy.agent.as_ref().map(|name| preset::choose(name, root, policy)).transpose()?;
        let (grants, model) = chosen.unzip();
        common.grants.splice(..0, grants.unwrap_or_default());
        let order = Order {
            id: common.id.clone(),
            project: root.file_name().unwrap_or_default().to_string_lossy().into(),
            within: common.within().into(),
            policy: for_the_other_host(common)?,
            model,
            command: common.request.command.clone(),
            waived: common.request.waived.clone(),
            terminal: None,
            doors: relay::doors(&common.grants),
        };
        Ok(Self { host, order, limits: Limits::decide(&policy.limits, here.memory, Ok(()))? })
    }

    pub(in crate::attempt) async fn bring_up(
        mut self,
        starting: &mut Starting,
        stdio: [OwnedFd; 3],
    ) -> Result<Released> {
        let stored = starting.stored().clone();
        starting.open_for_business()?;
        starting.begin_workspace()?;
        let away = Away::connect(&self.host, &starting.common.checkout.root).await?;
        away.ssh_pid()
            .await
            .map(|pid| starting.roster.add(Part::Engine, pid as i32))
            .transpose()?;
        let refused = || format!("{} refused", self.host);
        self.order.terminal = starting.terminal;
        away.prepare(self.order).await.with_context(refused)?;
        starting.await_copy()?;
        dirs::create_private(&stored.home_dir())?;

        // From here the other host holds something of this attempt's.
        starting.supervisor.away = Some(away.clone());
        let gate = away.start(&stored).await.with_context(refused)?;
        starting.supervisor.passed_gate = true;
        let variables = starting.supervisor.live.relay.serve(away.clone().opener()).await?;
        starting.clear_for_release().await?;
        // Recorded first, so that `reconcile` brings back the work of a worker that may have run.
        starting.supervisor.record_running()?;
        let release = Release { model_url: starting.model_url(&variables), variables };
        let (started, mut worker) =
            away.release(gate, release, stdio).await.with_context(refused)?;
        let Limits { timeout, grace, logs, .. } = self.limits;
        let evidence = &mut starting.supervisor.evidence;
        evidence.learn(*started.evidence);
        // These are kept here, whatever the other host says.
        evidence.limits = Limits { timeout, grace, logs, ..evidence.limits };
        starting.supervisor.record_running()?;
        stored
            .keep(stored::PLAN, &started.plan)
            .and_then(|()| stored.keep(stored::SPEC, &started.spec))?;

        let session =
            Session { worker: Steering::Away(worker.input.clone()), place: Place::Away(away) };
        let end = async move {
            let outcome =
                worker.outcome().await.unwrap_or_else(|_| Outcome::lost("the link was lost"));
            Stop { outcome, grace: Some(Duration::ZERO) }
        };
        Ok((session, Box::pin(end)))
    }
}

/// Grants, relay settings and the workspace's globs stay here. Other paths name that host's files.
fn for_the_other_host(common: &Common) -> Result<Policy> {
    let mut policy = Policy {
        grant: Vec::new(),
        relay: Default::default(),
        engine: Some(common.engine),
        ..common.recipe.policy.clone()
    };
    (policy.filesystem.hide, policy.filesystem.include) = Default::default();
    policy.limits.logs = Some(Size(0));
    let files = &policy.filesystem;
    let image = policy.image.iter().map(std::path::PathBuf::from);
    let mut paths =
        files.read.iter().chain(&files.write).chain(&files.scratch).cloned().chain(image);
    if let Some(path) = paths.find(|path| path.starts_with(&common.checkout.root)) {
        return Err(Error::new(format!("{} cannot be used with --remote", path.display()))
            .because("paths name files of the other host, and this one is in the checkout")
            .remedy("bring it along with --include GLOB"));
    }
    for name in std::mem::take(&mut policy.env.pass) {
        let value = std::env::var(&name).map_err(|cause| {
            Error::new(format!("cannot pass the variable {name}"))
                .because(cause)
                .remedy(format!("give a value with --env {name}=VALUE"))
        })?;
        policy.env.set.entry(name).or_insert(value);
    }
    Ok(policy)
}
