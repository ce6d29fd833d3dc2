//! Runs a helper of immure's own, such as git, in a throwaway sandbox that is not an attempt.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;

use tokio::net::unix::pipe::Receiver;

use super::container::Container;
use super::etc_copy::EtcCopy;
use crate::base::dirs::pipe;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, Size, runtime, text};
use crate::engine::{self, Tools, launcher};
use crate::host::toolchains::Toolchains;
use crate::host::{self, Host};
use crate::init::wire::Program;
use crate::plan::Sources;
use crate::plan::{Inputs, Isolation, Mount, Plan, Role};
use crate::policy::{self, EngineKind, LimitMode};
use crate::record::{AttemptOutcome, Limits, Settlement};
use crate::workspace::{Confined, Job, Output};
use std::ffi::OsString;
use std::path::PathBuf;

pub struct Confinement {
    pub engine: EngineKind,
    pub context: Context,
    /// No program is taken from here.
    pub checkout: PathBuf,
}

impl Confinement {
    fn plan(&self, host: &Host, etc: Option<&EtcCopy>, job: &Job) -> Result<Plan> {
        let bind =
            |role, writable| move |path| Mount::bind(role, &host::resolve(path), path, writable);
        let read = job.read.iter().map(AsRef::as_ref).map(bind(Role::Read, false));
        let write = job.write.iter().map(AsRef::as_ref).map(bind(Role::Workspace, true));
        let asked = policy::Limits {
            mode: Some(LimitMode::Rlimit),
            memory: Some(Size(host.memory / 2)),
            ..Default::default()
        };
        // The user's toolchains come in only if the system lacks the program.
        let is_in_system = |name: &OsString| {
            Toolchains::none().path.iter().any(|dir| host::is_executable(&dir.join(name)))
        };
        let (mut toolchains, mut mounts) = (Toolchains::none(), Vec::new());
        if !job.argv.first().is_some_and(is_in_system) {
            toolchains = Toolchains {
                scratch: Vec::new(),
                installs: Vec::new(),
                ..Toolchains::find(host, &self.checkout, &self.checkout)
            };
            let mut sources = Sources::new(host, &self.checkout, PathBuf::new())?;
            sources.add_toolchains(&toolchains);
            mounts = sources.mounts;
        }
        mounts.extend(read.chain(write));
        let mut plan = crate::plan::build(Inputs {
            host,
            engine: self.engine,
            capabilities: engine::capabilities(self.engine),
            waived: Default::default(),
            image: None,
            etc: etc.map(|etc| etc.around(&mounts)).as_ref(),
            debug: false,
            mounts,
            toolchains: &toolchains,
            home: None,
            home_at: crate::plan::default_home(host),
            limits: Limits::decide(&asked, host.memory, Ok(()))?,
            cwd: &job.cwd,
            env: &Default::default(),
            host_env: &BTreeMap::new(),
        })?;
        if plan.capabilities.isolation == Isolation::Shared {
            plan = super::plan::in_place(plan, None)?;
        }
        job.env.iter().for_each(|(name, value)| plan.env.set(&name.to_string_lossy(), value));
        Ok(plan)
    }

    async fn run_here(&self, job: &Job) -> Result<Output> {
        let host = Host::read(&self.context)?;
        let etc = EtcCopy::get(&host, engine::capabilities(self.engine))?;
        let plan = self.plan(&host, etc.as_ref(), job)?;
        let tools = Tools::check(plan.capabilities.tools, &self.context)?;
        let [(input, mut stdin), (stdout, output), (stderr, errors)] = [pipe()?, pipe()?, pipe()?];
        let (given, most) = (job.stdin.clone(), job.max_output as u64);
        thread::spawn(move || stdin.write_all(&given));
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.take(most.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
        });
        let stderr = Receiver::from_owned_fd(stderr.into()).context("cannot read a pipe")?;
        let stderr = tokio::spawn(launcher::tail(stderr));

        let mut container =
            Container::new(&plan, crate::init::install(&host.state)?, None, Arc::default())?;
        let run = async {
            container.start(&plan, &tools).await?;
            let init_client = container.ready(&plan).await?;
            container.confine(&plan, &init_client, &[]).await?;
            let gated =
                init_client.spawn([input.into(), output.into(), errors.into()], None, None).await?;
            let passed = container.gate(&plan, &tools, &gated).passed?;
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
        if !container.kill(Settlement::default()).await?.survivors.is_empty() {
            return Err(Error::new("some of its processes could not be ended"));
        }
        let exit = exit.map_err(|_| {
            ErrorKind::LimitExceeded.error(format!("it took over {} s", job.timeout.as_secs()))
        })??;
        let stdout =
            stdout.join().ok().and_then(Result::ok).filter(|bytes| bytes.len() <= job.max_output);
        let stdout = stdout.ok_or_else(|| {
            ErrorKind::LimitExceeded.error(format!("it printed over {} bytes", job.max_output))
        })?;
        let status = AttemptOutcome::of_process(exit.status).status.into();
        Ok(Output { status, stdout, stderr: stderr.await.unwrap_or_default() })
    }
}

impl Confined for Confinement {
    fn run(&self, job: &Job) -> Result<Output> {
        // On a thread of its own, since the caller's may be running an event loop.
        let run =
            thread::scope(|scope| scope.spawn(|| runtime::block_on(self.run_here(job))).join());
        let name = job.argv.first().map(text::escape).unwrap_or_default();
        run.unwrap_or_else(|_| Err(Error::new("its thread failed")))
            .with_context(|| format!("cannot run {name} confined"))
    }
}
