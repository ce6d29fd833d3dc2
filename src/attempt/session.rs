//! A confinement that has passed the gate, on this host or on another.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::control::{Command, Input};
use super::doors::Doors;
use super::evidence::Outcome;
use super::gate::Passed;
use super::line::Line;
use super::remote::Away;
use crate::error::Result;
use crate::init::wire::{self, Program};
use crate::plan::Environment;
use crate::relay::Bridged;
use crate::terminal::WindowSize;

pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub struct Session {
    pub worker: Steering,
    pub place: Place,
}

pub enum Place {
    Here { line: Arc<Line>, doors: Arc<Doors>, passed: Passed, env: Environment, cwd: PathBuf },
    Away(Arc<Away>),
}

/// The way to signal and resize one process.
pub enum Steering {
    Here(Arc<Line>, u32),
    Away(mpsc::Sender<Input>),
}

impl Steering {
    pub async fn send(&self, input: Input) {
        match (self, input) {
            (Self::Here(line, id), Input::Resize(size)) => line.resize(*id, window(size)).await,
            (Self::Here(line, id), Input::Signal(signal)) => line.signal(*id, signal).await,
            (Self::Away(far), input) => drop(far.send(input).await),
        }
    }
}

impl Session {
    pub async fn exec(
        &self,
        command: Command,
        stdio: [OwnedFd; 3],
    ) -> Result<(Steering, Pending<Result<Outcome>>)> {
        match &self.place {
            Place::Here { line, passed, env, cwd, .. } => {
                let mut env = env.clone();
                command.env.iter().for_each(|(name, value)| env.set_private(name, value));
                let cwd = cwd.join(command.cwd.unwrap_or_default());
                let gated = line.spawn(stdio, command.terminal.map(terminal)).await?;
                let process = gated
                    .release(passed, &Program { argv: command.argv, env: env.entries(), cwd })
                    .await?;
                // A line that ends first has taken the process with it.
                let exit = process.exit;
                let outcome = async {
                    Ok(Outcome::of_process(exit.await.map_or(libc::SIGKILL, |exit| exit.status)))
                };
                Ok((Steering::Here(line.clone(), process.id), Box::pin(outcome)))
            }
            Place::Away(away) => {
                let (input, outcome) = away.exec(command, stdio).await?;
                Ok((Steering::Away(input), Box::pin(outcome)))
            }
        }
    }

    /// Connects to a server of the worker's.
    pub async fn dial(&self, port: u16) -> io::Result<Box<dyn Bridged>> {
        match &self.place {
            Place::Here { doors, .. } => doors.dial(port).await,
            Place::Away(away) => away.dial(port).await.map_err(io::Error::other),
        }
    }
}

fn window(size: WindowSize) -> wire::Window {
    wire::Window { rows: size.rows, columns: size.columns, width: size.width, height: size.height }
}

pub fn terminal((size, takes_stderr): (WindowSize, bool)) -> wire::Terminal {
    wire::Terminal { window: window(size), takes_stderr }
}
