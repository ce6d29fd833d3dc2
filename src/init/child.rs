//! A process that waits at its gate, fully confined, for the program that it is to become.
//!
//! The program comes straight from the supervisor, so nothing in the confinement knows what to
//! run until the host has said so.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::pump::Pty;
use crate::wire::{InitEvent, Inside, Program, Rlimit, Terminal};
use crate::{REFUSED, frames, sys};

const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// What the supervisor asked init to add to the engine's own confinement.
#[derive(Default)]
pub struct Confinement {
    pub by_init: bool,
    pub ruleset: Option<OwnedFd>,
}

pub struct Setup<'a> {
    pub rlimits: &'a [Rlimit],
    pub observed: bool,
    pub confinement: &'a Confinement,
}

pub fn spawn(
    gate: &UnixStream,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    terminal: Option<Terminal>,
    setup: &Setup,
) -> io::Result<(i32, Option<Pty>)> {
    let (stdio, pty) = match terminal {
        None => ([stdin, stdout, stderr], None),
        Some(Terminal { window, takes_stderr }) => {
            let (pty, inner) = Pty::open(stdin, stdout, &window)?;
            let stderr = if takes_stderr { inner.try_clone()? } else { stderr };
            ([inner.try_clone()?, inner, stderr], Some(pty))
        }
    };
    let pid = sys::process::spawn(|child| {
        match wait_at_gate(child, gate, &stdio, pty.is_some(), setup) {
            Ok(Some(program)) => become_program(&program),
            Ok(None) => REFUSED,
            Err(error) => {
                let _ = frames::send(
                    gate,
                    &InitEvent::SpawnFailed { errno: frames::errno(&error) },
                    None,
                );
                REFUSED
            }
        }
    })?;
    Ok((pid, pty))
}

fn wait_at_gate(
    child: &sys::process::ForkedChild,
    gate: &UnixStream,
    stdio: &[OwnedFd; 3],
    has_terminal: bool,
    &Setup { rlimits, observed, confinement }: &Setup,
) -> io::Result<Option<Program>> {
    sys::process::new_session()?;
    if has_terminal {
        sys::terminal::control(stdio[0].as_fd())?;
    }
    if let Some(ruleset) = &confinement.ruleset {
        sys::confine::restrict(ruleset.as_fd())?;
    }
    child.keep_only(stdio, gate.as_fd())?;
    sys::process::default_signals();
    for limit in rlimits {
        sys::process::lower_rlimit(limit.resource, limit.value)?;
    }
    // Only now that init's line is closed may another process look at this one.
    sys::process::set_dumpable(observed)?;
    let inside = (observed && confinement.by_init).then(own_account).transpose()?;
    frames::send(gate, &InitEvent::Ready { inside }, None)?;
    Ok(frames::receive(gate)?.map(|(program, _)| program))
}

fn own_account() -> io::Result<Inside> {
    Ok(Inside {
        uid: sys::process::ids().0,
        no_new_privs: sys::confine::has_no_new_privileges(),
        seccomp: sys::confine::is_filtered(),
        lists_root: std::fs::read_dir("/").is_ok(),
        status: std::fs::read("/proc/self/status")?,
        mountinfo: std::fs::read("/proc/self/mountinfo")?,
    })
}

/// Executes the program. Returns only on failure, with the status that a shell would give.
fn become_program(Program { argv, env, cwd }: &Program) -> i32 {
    let Some(name) = argv.first() else { return REFUSED };
    if let Err(error) = std::env::set_current_dir(cwd) {
        eprintln!("immure: cannot enter {cwd:?}: {error}");
        return REFUSED;
    }
    let mut failure = io::Error::from(ErrorKind::NotFound);
    for candidate in candidates(name, env) {
        let mut error = sys::process::exec(&candidate, argv, env);
        if error.raw_os_error() == Some(sys::ENOEXEC) {
            let script = [&["/bin/sh".into(), candidate], &argv[1..]].concat();
            error = sys::process::exec(&script[0], &script, env);
        }
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            failure = error;
        }
    }
    if failure.kind() == ErrorKind::NotFound {
        eprintln!(
            "immure: {name:?} or its interpreter was not found inside the confinement\n  \
             remedy: check the name, or bring its directory in with --read PATH"
        );
        return NOT_FOUND;
    }
    eprintln!("immure: cannot run {name:?}: {failure}");
    NOT_EXECUTABLE
}

fn candidates(name: &OsStr, env: &[OsString]) -> Vec<OsString> {
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return vec![name.to_owned()];
    }
    let path = env.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    (path.unwrap_or_default().split(|byte| *byte == b':'))
        .map(|directory| Path::new(OsStr::from_bytes(directory)).join(name).into())
        .collect()
}
