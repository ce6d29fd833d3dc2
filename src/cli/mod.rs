//! Arguments and rendering, a file for each command.

mod agents;
mod attach;
mod authority;
mod batch;
mod checkpoint;
mod cluster;
mod console;
mod cp;
mod detach;
mod diagnostics;
mod doctor;
mod events;
mod evidence;
mod exec;
mod file;
mod gc;
mod generated;
mod images;
mod inspect;
mod lockdown;
mod logs;
mod manual;
mod options;
mod output;
mod ps;
mod reconcile;
mod review;
mod rm;
mod rpc;
mod run;
mod spec;
mod stop;
mod summary;
mod target;
mod terminal;
mod tools;
mod wait;

#[cfg(fuzzing)]
pub use self::terminal::fuzz as fuzz_terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::base::Result;
use crate::base::text::shell_word;
use crate::policy::preset::BUILT_IN;
use crate::record::REFUSED_STATUS as REFUSED;
use crate::remote::COMMAND;

/// Confine a whole coding agent on Linux, without root.
#[derive(Parser)]
#[command(name = "immure", version, after_help = manual::topics())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Confine a command or an agent, and run it on a copy of this checkout
    Run(Box<run::Args>),
    /// Start a sandbox that runs nothing until `exec` is used, and print its id
    Create(Box<run::CreateArgs>),
    /// Run again on an attempt's workspace and home
    Resume(Box<run::ResumeArgs>),
    /// Start a new attempt from a copy of an attempt's workspace and home, or of a checkpoint
    Fork(Box<run::ForkArgs>),
    /// Run a list of tasks, several at a time, here or on a cluster
    Batch(Box<batch::Args>),
    /// Run another command in a live attempt
    Exec(exec::Args),
    /// Open a shell in a live attempt
    Shell(exec::ShellArgs),
    /// Copy a file or a directory into an attempt, or out of it
    Cp(cp::Args),
    /// Read, write, list or remove a file in a live attempt
    File(file::Args),
    /// Record a live attempt's workspace and home, and print the checkpoint's number
    Checkpoint(checkpoint::Args),
    /// List an attempt's checkpoints
    Checkpoints(checkpoint::Args),
    /// Join a live attempt's terminal or output; Ctrl-P Ctrl-Q leaves
    Attach(attach::Args),
    /// Show what an attempt's worker printed
    Logs(logs::Args),
    /// Wait for attempts to end, and exit with the first status that is not 0
    Wait(wait::Args),
    /// End attempts: SIGTERM, a grace period, then the kill
    Stop(stop::Args),
    /// List attempts
    Ps(ps::Args),
    /// Show an attempt's evidence
    Inspect(inspect::Args),
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Authority(authority::Command),
    #[command(flatten)]
    Images(images::Command),
    /// Settle attempts whose supervisor died
    Reconcile(reconcile::Args),
    /// Remove attempts, unless they hold unapplied work
    Rm(rm::Args),
    /// Remove old attempts that hold no unapplied work
    Gc(gc::Args),
    /// Stop every attempt and refuse new ones, or allow them again
    Lockdown(lockdown::Args),
    /// Try each mechanism on this host, and say how to mend what fails
    Doctor(doctor::Args),
    /// Set a Kubernetes cluster up for --remote
    Cluster(cluster::Args),
    /// Print the OCI runtime spec that `run` would use
    Spec(Box<spec::Args>),
    /// Serve sandboxes to a program, as JSON-RPC 2.0 on standard input and output
    Rpc,
    #[command(name = COMMAND, hide = true)]
    Serve(run::ServeArgs),
    #[command(flatten)]
    Evidence(evidence::Command),
    #[command(flatten)]
    Agents(agents::Command),
    #[command(flatten)]
    Tools(tools::Command),
    #[command(flatten)]
    Generated(generated::Command),
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let status = match (manual::page(&args), Cli::try_parse()) {
        (Some(page), _) => output::print(page).map(|()| 0),
        (_, Ok(cli)) => diagnostics::start().and_then(|()| dispatch(cli.command)),
        (_, Err(usage)) => {
            let _ = usage.print();
            if let Some(meant) = with_dashes(&usage, &args) {
                output::say(format!(
                    "the command, or an agent's task, goes after `--`; you may mean: {meant}"
                ));
            }
            if usage.use_stderr() {
                let error = crate::ErrorKind::InvalidInput.error("the arguments are not valid");
                output::json_error(&error.because(usage.kind()));
            }
            Ok(if usage.use_stderr() { REFUSED } else { 0 })
        }
    };
    let status = status.and_then(|status| console::check_nothing_was_lost().map(|()| status));
    ExitCode::from(status.unwrap_or_else(output::fail))
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => run::run(*args),
        Command::Create(args) => run::create(*args),
        Command::Resume(args) => run::resume(*args),
        Command::Fork(args) => run::fork(*args),
        Command::Exec(args) => exec::run(args),
        Command::Shell(args) => exec::shell(args),
        Command::Cp(args) => cp::run(args),
        Command::File(args) => file::run(args),
        Command::Checkpoint(args) => checkpoint::take(args),
        Command::Checkpoints(args) => checkpoint::list(args),
        Command::Attach(args) => attach::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Wait(args) => wait::run(args),
        Command::Stop(args) => stop::run(args),
        Command::Ps(args) => ps::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Reconcile(args) => reconcile::run(args),
        Command::Rm(args) => rm::run(args),
        Command::Gc(args) => gc::run(args),
        Command::Lockdown(args) => lockdown::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Serve(args) => run::serve(args),
        Command::Batch(args) => batch::run(*args),
        Command::Cluster(args) => cluster::run(args),
        Command::Rpc => rpc::run(),
        Command::Spec(args) => spec::run(*args),
        Command::Images(command) => images::run(command),
        Command::Review(command) => review::run(command),
        Command::Authority(command) => authority::run(command),
        Command::Evidence(command) => evidence::run(command),
        Command::Agents(command) => agents::run(command),
        Command::Generated(command) => generated::run(command, Cli::command()),
        Command::Tools(command) => tools::run(command),
    }
}

/// The command line that was probably meant, if a word of it belongs after `--` or `--agent`.
fn with_dashes(usage: &clap::Error, args: &[OsString]) -> Option<String> {
    let verb = args
        .first()?
        .to_str()
        .filter(|verb| ["run", "exec", "resume", "fork", "spec"].contains(verb))?;
    let stray = usage
        .get(ContextKind::InvalidArg)
        .filter(|_| usage.kind() == ErrorKind::UnknownArgument)?
        .to_string();
    let names_an_agent = args.iter().any(|word| word.to_string_lossy().starts_with("--agent"));
    let is_agent =
        verb != "exec" && !names_an_agent && BUILT_IN.iter().any(|(name, _)| *name == stray);
    if !is_agent
        && ((stray.starts_with('-') && !names_an_agent) || args.iter().any(|word| word == "--"))
    {
        return None;
    }
    // The same word may come earlier, as the value of a flag.
    let is_stray = |at: &usize| {
        args[*at] == *stray
            && Cli::try_parse_from(
                std::iter::once("immure".into()).chain(args[..=*at].iter().cloned()),
            )
            .is_err()
    };
    let at = (1..args.len()).find(is_stray)?;
    let mut words: Vec<_> = args.iter().map(shell_word).collect();
    let rest = at + usize::from(is_agent);
    if words.get(rest).is_some_and(|word| word != "--") {
        words.insert(rest, "--".into());
    }
    if is_agent {
        words.insert(at, "--agent".into());
    }
    Some(format!("immure {}", words.join(" ")))
}
