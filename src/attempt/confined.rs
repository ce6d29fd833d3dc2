//! Running one of immure's own errands, such as git, in a confinement that is no attempt.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;

use tokio::net::unix::pipe::Receiver;

use super::cell::Cell;
use super::client::pipe;
use super::evidence::{Evidence, Outcome, Settlement};
use super::{Stored, here};
use crate::engine::{self, Tools, launcher};
use crate::error::{Context, Error, Result};
use crate::host::toolchains::Toolchains;
use crate::host::{self, Host};
use crate::init::wire::Program;
use crate::limits::Limits;
use crate::plan::{self, Isolation, Mount, Plan, Role};
use crate::policy::{self, EngineKind, LimitMode};
use crate::runtime;
use crate::workspace::{Confined, Job, Output};

#[derive(Debug, Clone, Copy)]
pub struct Confinement {
    engine: EngineKind,
}

impl Stored {
    /// With a damaged record, the default engine.
    pub fn confinement(&self) -> Confinement {
        let default = Confinement { engine: EngineKind::Crun };
        self.evidence().map_or(default, |evidence| Confinement::of(&evidence))
    }
}

impl Confinement {
    /// The attempt's own engine, where this host is known to run it.
    pub fn of(evidence: &Evidence) -> Self {
        let is_known = evidence.remote.is_none() && evidence.engine != EngineKind::Podman;
        Self { engine: if is_known { evidence.engine } else { EngineKind::Crun } }
    }

    fn plan(&self, host: &Host, job: &Job) -> Result<Plan> {
        let bind =
            |role, writable| move |path| Mount::bind(role, &host::resolve(path), path, writable);
        let read = job.read.iter().map(AsRef::as_ref).map(bind(Role::Read, false));
        let write = job.write.iter().map(AsRef::as_ref).map(bind(Role::Workspace, true));
        let asked = policy::Limits {
            mode: Some(LimitMode::Rlimit),
            memory: Some(crate::units::Size(host.memory / 2)),
            ..Default::default()
        };
        let mut plan = plan::build(plan::Inputs {
            host,
            engine: self.engine,
            waived: Default::default(),
            image: None,
            mounts: read.chain(write).collect(),
            toolchains: &Toolchains::none(),
            home: None,
            limits: Limits::decide(&asked, host.memory, Ok(()))?,
            cwd: &job.cwd,
            env: &Default::default(),
            host_env: &BTreeMap::new(),
        })?;
        if self.engine.isolation() == Isolation::Shared {
            plan = here::in_place(plan, None)?;
        }
        job.env.iter().for_each(|(name, value)| plan.env.set(&name.to_string_lossy(), value));
        Ok(plan)
    }

    async fn run_here(&self, job: &Job) -> Result<Output> {
        let host = Host::read()?;
        let (plan, tools) =
            (self.plan(&host, job)?, Tools::check(engine::of(self.engine).tools())?);
        let [(input, mut stdin), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let (given, most) = (job.stdin.clone(), job.max_output as u64);
        thread::spawn(move || stdin.write_all(&given));
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.take(most.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
        });
        let stderr = Receiver::from_owned_fd(stderr.into()).context("cannot read a pipe")?;
        let stderr = tokio::spawn(launcher::tail(stderr));

        let mut cell = Cell::new(&plan, crate::init::install(&host.state)?, None, Arc::default())?;
        let run = async {
            cell.start(&plan, &tools).await?;
            let line = cell.ready(&plan).await?;
            cell.confine(&plan, &line, &[]).await?;
            let gated = line.spawn([input.into(), output.into(), errors.into()], None).await?;
            let passed = cell.gate(&plan, &tools, &gated).passed?;
            let program =
                Program { argv: job.argv.clone(), env: plan.env.entries(), cwd: job.cwd.clone() };
            gated
                .release(&passed, &program)
                .await?
                .exit
                .await
                .context("its confinement ended first")
        };
        let exit = tokio::time::timeout(job.timeout, run).await;
        if !cell.kill(Settlement::default()).await?.survivors.is_empty() {
            return Err(Error::new("some of its processes could not be ended"));
        }
        let exit =
            exit.map_err(|_| Error::new(format!("it took over {} s", job.timeout.as_secs())))??;
        let stdout =
            stdout.join().ok().and_then(Result::ok).filter(|bytes| bytes.len() <= job.max_output);
        let stdout = stdout
            .ok_or_else(|| Error::new(format!("it printed over {} bytes", job.max_output)))?;
        let status = Outcome::of_process(exit.status).status.into();
        Ok(Output { status, stdout, stderr: stderr.await.unwrap_or_default() })
    }
}

impl Confined for Confinement {
    fn run(&self, job: &Job) -> Result<Output> {
        // On a thread of its own, since the caller's may be running an event loop.
        let run =
            thread::scope(|scope| scope.spawn(|| runtime::block_on(self.run_here(job))).join());
        let name = job.argv.first().map(crate::text::escape).unwrap_or_default();
        run.unwrap_or_else(|_| Err(Error::new("its thread failed")))
            .with_context(|| format!("cannot run {name} confined"))
    }
}
