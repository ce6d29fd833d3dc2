//! Runs the user's own `ssh`, `kubectl` and Slurm commands.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::base::{Context, ErrorKind, Result, ResultExt};
use crate::host::program_outside;

/// How long one request to a cluster may take.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Tool {
    name: &'static str,
    path: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl Tool {
    /// Finds `name` on `PATH`, but never in the checkout.
    pub fn find(name: &'static str, checkout: &Path, context: &Context) -> Result<Self> {
        let path = program_outside(context, Some(checkout), name).ok_or_else(|| {
            ErrorKind::Unsupported
                .error(format!("this --remote needs {name}"))
                .because("it is not on PATH")
                .remedy("install it, or run immure on a host that has it")
        })?;
        Ok(Self { name, path, variables: context.variables().clone().into_iter().collect() })
    }

    /// Gives it only the environment variables that `is_wanted` picks.
    pub fn with_only(mut self, is_wanted: fn(&str) -> bool) -> Self {
        self.variables.retain(|(name, _)| name.to_str().is_some_and(is_wanted));
        self
    }

    /// A command that Ctrl-C does not reach, since the link is still needed to settle.
    pub fn command(&self) -> Command {
        let mut command = self.with_pipes(&self.path);
        command.process_group(0).current_dir("/");
        command
    }

    /// The same for a program that may ask for a password, and so stays in the foreground.
    pub fn foreground_command(&self) -> Command {
        let mut command = self.with_pipes("/bin/sh");
        command.args(["-c", "trap '' INT QUIT HUP TSTP; exec \"$@\"", "sh"]).arg(&self.path);
        command
    }

    fn with_pipes(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs `command` to its end on `input`, and returns its output. A failure is `Unreachable`,
    /// with what the tool said as the cause.
    pub async fn output(&self, command: &mut Command, input: &[u8]) -> Result<String> {
        let failed = ErrorKind::Unreachable.error(format!("{} failed", self.name));
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        let stdin = child.stdin.take();
        let feed = async move { stdin?.write_all(input).await.ok() };
        let run = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = match tokio::time::timeout(TIMEOUT, run).await {
            Ok(output) => output.with_context(|| format!("cannot run {}", self.name))?,
            Err(_) => return Err(failed.because(format!("no answer in {} s", TIMEOUT.as_secs()))),
        };
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(failed.because(last_words(&output.stderr))),
        }
    }
}

/// The end of what a tool said, short enough for a message.
pub fn last_words(said: &[u8]) -> String {
    String::from_utf8_lossy(&said[said.len().saturating_sub(2000)..]).trim().into()
}
