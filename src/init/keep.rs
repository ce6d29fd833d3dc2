//! `init keep PROGRAM NAME ARGS...`, on the host: runs one command for the relay, and cleans up.
//!
//! As a subreaper it inherits every orphan of the command, also one that left its session. When the
//! command ends, or the socket on standard input closes, it kills its children until it has none. A
//! child's pid cannot be reused before it is reaped here, so no other process is ever signalled.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use crate::call::wire::keep::{EXITED, GO, GO_DUPLEX, NOT_STARTED, READY};
use crate::sys::event::{Poll, Signals};
use crate::sys::{SIGCHLD, SIGKILL, WNOHANG, process};

/// SIGHUP, SIGINT and SIGTERM.
const ENDING_SIGNALS: [i32; 3] = [1, 2, 15];

pub fn run(args: &[OsString]) -> io::Result<()> {
    let [program, name, args @ ..] = args else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut control = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    process::default_signals();
    process::new_session()?;
    process::become_subreaper()?;
    control.write_all(&[READY])?;
    let mut word = [0];
    let input = match (control.read(&mut word)?, word) {
        (1, [GO]) => Stdio::null(),
        (1, [GO_DUPLEX]) => io::stdout().as_fd().try_clone_to_owned()?.into(),
        _ => return Ok(()),
    };
    let mut command = Command::new(program);
    let leader = match command.arg0(name).args(args).stdin(input).process_group(0).spawn() {
        Ok(child) => child.id() as i32,
        Err(error) => {
            return control.write_all(&[NOT_STARTED, error.raw_os_error().unwrap_or(0) as u8]);
        }
    };
    let status = watch(leader, &control);
    if let Ok(None) = status {
        process::signal_group(leader, SIGKILL);
    }
    kill_descendants();
    status?.map_or(Ok(()), |status| control.write_all(&[EXITED, status]))
}

/// Waits for the command's status. `None` if the command is to be cancelled.
fn watch(leader: i32, control: &File) -> io::Result<Option<u8>> {
    // Blocked only now, since the command would inherit the mask.
    let signals = Signals::catch(ENDING_SIGNALS.into_iter().chain([SIGCHLD]))?;
    loop {
        while let Some((pid, status)) = process::wait(-1, WNOHANG)? {
            if pid == leader {
                let status = ExitStatus::from_raw(status);
                return Ok(status.code().or(status.signal().map(|n| 128 + n)).map(|n| n as u8));
            }
        }
        let mut poll = Poll::default();
        let (closed, signalled) = (poll.read(control.as_fd()), poll.read(signals.as_fd()));
        poll.wait(None)?;
        if poll.ready(closed) || (poll.ready(signalled) && signals.next()? != SIGCHLD) {
            return Ok(None);
        }
    }
}

pub fn kill_descendants() {
    // An error here means that no child is left.
    while let Ok(reaped) = process::wait(-1, WNOHANG) {
        if reaped.is_none() {
            children().for_each(|pid| process::signal_process(pid, SIGKILL));
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

fn children() -> impl Iterator<Item = i32> {
    let parent = format!("\nPPid:\t{}\n", std::process::id());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(move |pid| {
        let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        String::from_utf8_lossy(&status).contains(&parent)
    })
}
