//! Arguments and rendering, a file for each command.

mod agents;
mod authority;
mod evidence;
mod output;
mod review;
mod tools;

use std::process::ExitCode;

use clap::Parser;

/// The status with which immure itself refuses or fails.
const REFUSED: u8 = 125;

/// Confine a whole coding agent on Linux, without root.
#[derive(Parser)]
#[command(name = "immure", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Authority(authority::Command),
    #[command(flatten)]
    Evidence(evidence::Command),
    #[command(flatten)]
    Agents(agents::Command),
    #[command(flatten)]
    Tools(tools::Command),
}

/// The whole command line.
pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { REFUSED } else { 0 });
        }
    };
    let status = match command {
        Command::Review(command) => review::run(command),
        Command::Authority(command) => authority::run(command),
        Command::Evidence(command) => evidence::run(command),
        Command::Agents(command) => agents::run(command),
        Command::Tools(command) => tools::run(command),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        output::say(error);
        REFUSED
    }))
}
