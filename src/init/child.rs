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

use crate::accounts::Account;
use crate::pump::Pty;
use crate::sys::process::ForkedChild;
use crate::users::{self, Users};
use crate::wire::{
    FILE_COMMAND, InitEvent, Inside, Program, Rlimit, StartFailure, Terminal, USER_VARIABLES,
};
use crate::{REFUSED, files, frames, reaper, sys};

const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// What the supervisor asked init to add to the engine's own confinement.
#[derive(Default)]
pub struct Confinement {
    pub by_init: bool,
    pub ruleset: Option<OwnedFd>,
    pub users: Option<Users>,
}

pub struct Setup<'a> {
    pub rlimits: &'a [Rlimit],
    pub observed: bool,
    pub user: Option<&'a OsStr>,
    pub confinement: &'a Confinement,
}

/// How a process ends that did not become its program.
pub struct Ending {
    pub status: i32,
    failure: Option<StartFailure>,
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
    let report = |error: io::Error| {
        let _ = frames::send(gate, &InitEvent::SpawnFailed { errno: frames::errno(&error) }, None);
        REFUSED
    };
    let run = |child: &ForkedChild| match pass_gate(child, gate, &stdio, pty.is_some(), setup) {
        Ok(Ending { status, failure }) => {
            let _ = failure.map(|failure| frames::send(gate, &InitEvent::NotRun { failure }, None));
            status
        }
        Err(error) => report(error),
    };
    let pid = sys::process::spawn(|child| match setup.observed {
        true => run(child),
        false => {
            reaper::supervise(child, None, pty.is_some(), run).map_or_else(report, reaper::end_as)
        }
    })?;
    Ok((pid, pty))
}

/// Confines this process, waits for its program, and becomes that.
fn pass_gate(
    child: &ForkedChild,
    gate: &UnixStream,
    stdio: &[OwnedFd; 3],
    has_terminal: bool,
    &Setup { rlimits, observed, user, confinement }: &Setup,
) -> io::Result<Ending> {
    sys::process::new_session()?;
    if has_terminal {
        sys::terminal::control(stdio[0].as_fd())?;
    }
    if let Some(ruleset) = &confinement.ruleset {
        sys::confine::restrict(ruleset.as_fd())?;
    }
    let account = user.and_then(users::find);
    if let Some(users) = &confinement.users {
        users.switch_to(account.as_ref())?;
    }
    child.set_stdio(stdio)?;
    child.close_all_but(&[gate.as_fd()])?;
    sys::process::default_signals();
    for limit in rlimits {
        sys::process::lower_rlimit(limit.resource, limit.value)?;
    }
    // Only now that init's line is closed may another process look at this one.
    sys::process::set_dumpable(observed)?;
    let inside = (observed && confinement.by_init).then(own_account).transpose()?;
    frames::send(gate, &InitEvent::Ready { inside }, None)?;
    let refused = |failure| Ending { status: REFUSED, failure };
    Ok(match (frames::receive(gate)?, &account) {
        (None, _) => refused(None),
        (_, None) if user.is_some() => refused(Some(StartFailure::UnknownUser)),
        (_, Some(account)) if account.uid != sys::process::ids().0 => {
            refused(Some(StartFailure::OneUser))
        }
        (Some((program, _)), _) => become_program(&program, account.as_ref()),
    })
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

/// Executes the program, with the variables of `account`. It returns the status that a shell would
/// give if that fails.
pub fn become_program(Program { argv, env, cwd }: &Program, account: Option<&Account>) -> Ending {
    let Some(name) = argv.first() else { return Ending { status: 0, failure: None } };
    if let Err(error) = std::env::set_current_dir(cwd) {
        eprintln!("immure: cannot enter {cwd:?}: {error}");
        let failure = Some(StartFailure::Directory { errno: frames::errno(&error) });
        return Ending { status: REFUSED, failure };
    }
    if name == FILE_COMMAND {
        return Ending { status: files::main(&argv[1..]), failure: None };
    }
    let env = &[env.clone(), account.map(|one| variables(one, env)).unwrap_or_default()].concat();
    let mut failure = io::Error::from_raw_os_error(sys::ENOENT);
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
    let ending = |status| Ending {
        status,
        failure: Some(StartFailure::Program { errno: frames::errno(&failure) }),
    };
    if failure.kind() == ErrorKind::NotFound {
        eprintln!(
            "immure: {name:?} or its interpreter was not found inside the confinement\n  \
             remedy: check the name, or bring its directory in with --read PATH"
        );
        return ending(NOT_FOUND);
    }
    eprintln!("immure: cannot run {name:?}: {failure}");
    ending(NOT_EXECUTABLE)
}

/// The variables of `account` that `env` lacks.
fn variables(account: &Account, env: &[OsString]) -> Vec<OsString> {
    let name = account.name.clone().unwrap_or_else(|| account.uid.to_string());
    let values = [account.home.as_deref().unwrap_or("/"), &name, &name];
    let lacks =
        |start: &str| !env.iter().any(|entry| entry.as_bytes().starts_with(start.as_bytes()));
    (USER_VARIABLES.iter().zip(values))
        .filter(|(name, _)| lacks(&format!("{name}=")))
        .map(|(name, value)| format!("{name}={value}").into())
        .collect()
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
