//! A synthetic worker under `immure run`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use super::census::{self, Process};
use super::finding::Finding;
use super::probe::Probe;
use super::stage::{self, Stage};
use super::worker::Worker;
use crate::base::{Error, Result, ResultExt, dirs};

/// The policy of each attempt. A short grace keeps the proof quick, since its processes ignore
/// SIGTERM.
const POLICY: &str = "[filesystem]\ntoolchains = false\n[limits]\ngrace = \"200ms\"\n";

pub struct Attempt<'a> {
    pub stage: &'a Stage,
    pub name: String,
    pub worker: Worker,
    /// The worker as the host sees it. Under gVisor the host sees none.
    pub process: Option<Process>,
}

impl<'a> Attempt<'a> {
    pub fn start(stage: &'a Stage, options: &[&str]) -> Result<Self> {
        Self::start_with(stage, options, "", Worker::launcher(stage))
    }

    /// `grants` is appended to the policy.
    pub fn start_with(
        stage: &'a Stage,
        options: &[&str],
        grants: &str,
        mut launcher: Command,
    ) -> Result<Self> {
        let name = format!("proof-{}", dirs::random_hex(4));
        let policy = stage.path(format!("{name}.toml"));
        fs::write(&policy, [POLICY, grants].concat()).context("cannot write a policy")?;
        launcher.arg(stage.immure()).args(stage.run_arguments()).args(["--name", &name]);
        launcher.arg("--policy").arg(policy).arg("--read").arg(stage.path(stage::SOURCE));
        launcher.args(options).arg("--");

        let program = stage.path(stage::WORKER);
        let (others, clock) = (census::running(&program)?, Instant::now());
        let worker = Worker::start(stage, launcher)?;
        stage.start_up.set(stage.start_up.get().max(clock.elapsed()));
        let process = census::running(&program)?.into_iter().find(|found| !others.contains(found));
        Ok(Self { stage, name, worker, process })
    }

    /// Sends `probe` to this worker and to `control`.
    pub fn denies(&mut self, control: &mut Worker, probe: Probe) -> Result<Finding> {
        Ok(Finding::denial(&self.worker.ask(probe.clone())?, &control.ask(probe)?))
    }

    /// A file of the worker's directory in `/proc`, and who read it.
    pub fn proc_file(&mut self, name: &str) -> Result<(String, &'static str)> {
        match self.process {
            Some(Process { pid, .. }) => {
                let text = fs::read_to_string(format!("/proc/{pid}/{name}"));
                Ok((
                    text.with_context(|| format!("cannot read the worker's {name}"))?,
                    "read by the host",
                ))
            }
            None => {
                let text = self.worker.must(Probe::Read(format!("/proc/self/{name}").into()))?;
                Ok((text, "reported from inside"))
            }
        }
    }

    /// Whether the worker has a namespace of this kind that is not the host's.
    pub fn has_own(&self, namespace: &str) -> bool {
        let of = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/{namespace}")).ok();
        self.process.is_none_or(|worker| {
            of(&worker.pid.to_string()).is_some_and(|its| Some(its) != of("self"))
        })
    }

    pub fn evidence(&self) -> Result<Value> {
        let mut printed = self.stage.ask_json(&["inspect", &self.name])?;
        printed.pop().ok_or_else(|| Error::new("`immure inspect` printed nothing"))
    }

    pub fn id(&self) -> Result<String> {
        let id = self.evidence()?["id"].as_str().map(str::to_owned);
        id.ok_or_else(|| Error::new("the evidence has no id"))
    }

    pub fn dir(&self) -> Result<PathBuf> {
        Ok(self.stage.path("state/attempts").join(self.id()?))
    }

    /// All that is in its directory, its workspace and its home.
    pub fn files(&self) -> Result<Vec<(PathBuf, std::fs::FileType)>> {
        let (state, id) = (self.stage.path("state"), self.id()?);
        let dirs =
            ["attempts", "workspaces", "homes", "roots"].map(|kind| state.join(kind).join(&id));
        Ok(dirs.iter().flat_map(|dir| stage::walk(dir)).collect())
    }

    /// The attempt's processes and its engine's, apart from `others` and the supervisor.
    pub fn processes(&self, others: &[Process]) -> Result<Vec<Process>> {
        let (id, program) = (self.id()?, self.stage.path(stage::WORKER));
        let supervisor = self.worker.child.id() as i32;
        let mut found =
            census::related(supervisor, &[id.as_bytes(), program.as_os_str().as_encoded_bytes()])?;
        found.retain(|process| process.pid != supervisor && !others.contains(process));
        Ok(found)
    }
}
