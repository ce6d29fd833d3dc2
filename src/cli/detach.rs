//! `--detach`: runs the same command line again, in a process that outlives this one.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::output;
use crate::base::{Result, ResultExt};
use crate::record::REFUSED_STATUS as REFUSED;
use crate::sys;

/// Marks the second process.
pub const FLAG: &str = "detached-supervisor";

/// Starts the detached supervisor, and prints the line that it sends once the gate has passed.
pub fn start(add_terminal: bool) -> Result<u8> {
    let mut args = std::env::args_os().skip(1);
    let mut supervisor = Command::new("/proc/self/exe")
        .arg0("immure")
        .args(args.next())
        .arg(format!("--{FLAG}"))
        .args(add_terminal.then_some("--tty"))
        .args(args)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the supervisor")?;
    let mut line = String::new();
    if let Some(from) = supervisor.stdout.take() {
        BufReader::new(from).read_line(&mut line).context("cannot hear the supervisor")?;
    }
    if line.is_empty() {
        let status = supervisor.wait().context("cannot wait for the supervisor")?;
        return Ok(status.code().map_or(REFUSED, |code| code as u8));
    }
    output::print(line).map(|()| 0)
}

pub fn leave_session() {
    let _ = rustix::process::setsid();
    sys::descriptors::close_inherited();
}

/// Sends the attempt's id to the first process, and releases the caller's streams and directory.
pub fn report_started(id: &str, json: bool) {
    let _ = if json {
        output::json_line(&serde_json::json!({ "id": id }))
    } else {
        output::print(format!("{id}\n"))
    };
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = (rustix::stdio::dup2_stdout(&null), rustix::stdio::dup2_stderr(&null));
    }
    let _ = std::env::set_current_dir("/");
}
