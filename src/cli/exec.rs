//! `exec`: another command in a live attempt.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::console::{self, Console};
use super::target::Named;
use super::terminal;
use crate::base::{ErrorKind, Result, ResultExt, Span, runtime};
use crate::record::REFUSED_STATUS;
use crate::sandbox::{Command, Input};
use crate::store::Intent;
use crate::supervisor::ProcessHandle;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Set a variable, or pass the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The directory to start in, relative to the worker's
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Run as this user, in an attempt that was started with --user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Kill the command and all that it started after this long, with status 124
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    tty: console::Choice,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ShellArgs {
    #[command(flatten)]
    named: Named,
    /// Run as this user, in an attempt that was started with --user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    #[command(flatten)]
    tty: console::Choice,
}

/// Runs bash, or `sh` where the sandbox has no bash.
pub fn shell(ShellArgs { named, user, tty }: ShellArgs) -> Result<u8> {
    let command = ["sh", "-c", "if command -v bash >/dev/null; then exec bash; fi; exec sh"];
    let command = command.map(Into::into).into();
    run(Args { named, env: Vec::new(), cwd: None, user, timeout: None, tty, command })
}

pub fn run(args: Args) -> Result<u8> {
    let attempt = args.named.find(Intent::Change)?;
    let has_terminal = args.tty.given().unwrap_or_else(terminal::interactive);
    let command = Command {
        argv: args.command,
        env: args.env.iter().map(|entry| variable(entry)).collect::<Result<_>>()?,
        cwd: args.cwd,
        terminal: has_terminal.then(|| console::terminal(false)),
        user: args.user,
        timeout: args.timeout.map(|timeout| timeout.0),
    };
    runtime::block_on(async {
        let (process, pipes) = attempt.exec(command).await?;
        let passed_on = pass_signals(&process)?;
        let console = Console::open(has_terminal)?;
        let shown = console.show([pipes.stdout, pipes.stderr])?;
        pipes.stdin.into_iter().for_each(|stdin| console::type_into(stdin, None));
        let resize = async |size| process.send(Input::Resize(size)).await;
        let outcome = tokio::select! {
            outcome = process.outcome() => outcome?,
            never = console::follow_window(has_terminal, resize) => match never {},
            never = passed_on => match never {},
        };
        attempt.discard_output(shown.finish().into_iter().map(Into::into)).await;
        match outcome.reason {
            // Init has reported a program that it could not run.
            Some(reason) if outcome.status == REFUSED_STATUS => Err(reason),
            _ => Ok(outcome.status),
        }
    })
}

fn variable(entry: &str) -> Result<(String, OsString)> {
    match entry.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => std::env::vars_os()
            .find(|(name, _)| name == entry)
            .map(|(_, value)| (entry.into(), value))
            .ok_or_else(|| {
                ErrorKind::InvalidInput
                    .error(format!("cannot pass the variable {entry}"))
                    .because("it is not set on the host")
                    .remedy("write NAME=VALUE")
            }),
    }
}

/// Forwards SIGINT and SIGTERM to the command. Any other fatal signal closes the connection, and
/// the supervisor then kills the command.
fn pass_signals(process: &ProcessHandle) -> Result<impl Future<Output = Infallible>> {
    let catch = |kind| signal(kind).context("cannot catch signals");
    let (mut interrupt, mut terminate) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    Ok(async move {
        loop {
            let number = tokio::select! { _ = interrupt.recv() => libc::SIGINT, _ = terminate.recv() => libc::SIGTERM };
            process.send(Input::Signal(number)).await;
        }
    })
}
