//! Sends probes to a synthetic worker, and reads its answers.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};

use super::probe::{Answer, Probe};
use super::stage::{self, Stage, TIMEOUT};
use crate::base::{Error, Result, ResultExt, dirs};

/// The descriptor that every launcher inherits, open on a file that holds the secret.
pub const LEAKED_DESCRIPTOR: u8 = 9;

pub struct Worker {
    /// The worker itself when it is unconfined, and otherwise `immure run`.
    pub child: Child,
    answers: Receiver<String>,
    stderr_pipe: PathBuf,
}

impl Worker {
    /// The same program and command line as a confined worker, with nothing around it.
    pub fn unconfined(stage: &Stage) -> Result<Self> {
        Self::start(stage, Self::launcher(stage))
    }

    /// A shell that leaks a descriptor and then runs its arguments, as a careless caller would.
    pub fn launcher(stage: &Stage) -> Command {
        let mut command = stage.command("/bin/sh");
        let script = format!("exec \"$@\" {LEAKED_DESCRIPTOR}<\"$0\"");
        command.args(["-c", &script]).arg(stage.path(stage::HOST_FILE));
        command
    }

    /// Runs `launcher` with the worker's command line, and waits until the worker answers.
    pub fn start(stage: &Stage, mut launcher: Command) -> Result<Self> {
        let stderr_pipe = stage.path(format!("stderr-{}", dirs::random_hex(4)));
        launcher.arg(stage.path(stage::WORKER)).arg("probe");
        launcher.stderr(File::create(&stderr_pipe).context("cannot make a file for errors")?);
        // In a group of its own, so that Ctrl-C reaches only the proof, which then cleans up.
        launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = launcher.spawn().context("cannot start a worker")?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        let (send, answers) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| send.send(line))
        });
        let mut worker = Self { child, answers, stderr_pipe };
        worker.must(Probe::Hello)?;
        Ok(worker)
    }

    /// Sends one probe. `Err` only if the worker does not answer.
    pub fn ask(&mut self, probe: Probe) -> Result<Answer> {
        let line = serde_json::to_string(&probe).context("cannot encode a probe")?;
        if let Some(input) = &mut self.child.stdin {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
        match self.answers.recv_timeout(TIMEOUT) {
            Ok(answer) => serde_json::from_str(&answer).context("the worker's answer is garbled"),
            Err(mpsc::RecvTimeoutError::Timeout) => Err(Error::new("the worker does not answer")),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                let status = self.wait()?;
                let said = std::fs::read_to_string(&self.stderr_pipe).unwrap_or_default();
                Err(Error::new(format!("no worker ({status})"))
                    .because(said.replace("immure: ", "").trim()))
            }
        }
    }

    /// Sends a probe that is a step towards a check, and fails if it does.
    pub fn must(&mut self, probe: Probe) -> Result<String> {
        let step = format!("{probe:?}");
        self.ask(probe)?.map_err(|failure| {
            Error::new(format!("the worker failed at {step}")).because(failure.text)
        })
    }

    /// Closes the worker's input, which makes it exit.
    pub fn end_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn finish(&mut self) -> Result<ExitStatus> {
        self.end_input();
        self.wait()
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = stage::wait_for(TIMEOUT, || self.child.try_wait().context("cannot wait"))?;
        status.ok_or_else(|| Error::new("the run does not end"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.finish().is_err() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
