//! `sudo` inside a sandbox that has users: runs a command under another user's ids.
//!
//! The real one cannot change a uid here, so this one asks init to start the command. It gives no
//! authority: the command has the same host uid, limits and filters as its caller.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use crate::sys::event::{Poll, Signals};
use crate::sys::process::{self, ForkedChild};
use crate::users::{self, Users};
use crate::wire::{Program, SudoRequest, USER_VARIABLES};
use crate::{REFUSED, child, frames, reaper};

/// In the abstract namespace of the sandbox's own network.
const SOCKET: &str = "immure-sudo";
/// HUP, INT, QUIT, TERM and WINCH.
const FORWARDED: [i32; 5] = [1, 2, 3, 15, 28];
const USAGE: &str = "usage: sudo [-u USER] [-g GROUP] [-E] [-i | -s] [NAME=VALUE...] [COMMAND...]
This is immure's sudo. Users inside are names for one uid, and no password is asked.";

pub fn listen() -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Serves one caller, in a child of init.
pub fn serve(forked: &ForkedChild, client: &UnixStream, users: &Users) -> io::Result<()> {
    let Some((SudoRequest { user, umask, program }, fds)) = frames::receive(client)? else {
        return Ok(());
    };
    let stdio = <[OwnedFd; 3]>::try_from(fds).map_err(|_| io::ErrorKind::InvalidInput)?;
    let status = reaper::supervise(forked, Some(client), false, |command| {
        let run = || -> io::Result<i32> {
            process::new_session()?;
            let account = users::find(&user);
            users.switch_to(account.as_ref())?;
            command.set_stdio(&stdio)?;
            command.close_all_but(&[])?;
            process::default_signals();
            process::set_umask(umask);
            let Some(account) = account else {
                eprintln!("sudo: unknown user {user:?}");
                return Ok(1);
            };
            Ok(child::become_program(&program, Some(&account)).status)
        };
        run().unwrap_or(REFUSED)
    })?;
    frames::send(client, &status, None)
}

/// Runs the program called `name`. `args` are those of `sudo`, or why there are none.
pub fn main(name: &str, args: Result<Vec<OsString>, String>) -> i32 {
    let ran = args.and_then(parse).and_then(|request| match request {
        Some(request) => ask(&request).map_err(|error| format!("cannot run the command: {error}")),
        None => Ok(0),
    });
    ran.unwrap_or_else(|why| {
        let _ = writeln!(io::stderr(), "{name}: {why}");
        1
    })
}

/// `None` for the options that only renew or drop a password.
fn parse(args: Vec<OsString>) -> Result<Option<SudoRequest>, String> {
    let (mut user, mut group, mut flags) = (OsString::from("root"), None, String::new());
    let mut args = args.into_iter().peekable();
    while let Some(word) = args.next_if(|word| word.as_bytes().starts_with(b"-")) {
        let word = word.to_string_lossy().into_owned();
        let (name, value) = word.split_once('=').unwrap_or((&word, ""));
        let letters = match name {
            "--" => break,
            "--user" => format!("u{value}"),
            "--group" => format!("g{value}"),
            "--login" => "i".into(),
            "--shell" => "s".into(),
            "--preserve-env" | "--set-home" | "--non-interactive" | "--stdin" => String::new(),
            _ => word[1..].into(),
        };
        for (at, letter) in letters.char_indices() {
            if "EHnSkKvisP".contains(letter) {
                flags.push(letter);
                continue;
            }
            let mut value = || {
                let attached = letters.get(at + 1..).filter(|rest| !rest.is_empty());
                attached.map(OsString::from).or_else(|| args.next()).ok_or(USAGE)
            };
            match letter {
                'u' => user = value()?,
                'g' => group = Some(value()?),
                'p' => drop(value()?),
                _ => return Err(format!("there is no option {word:?}\n{USAGE}")),
            }
            break;
        }
    }
    let is_kept = |name: &OsString| {
        flags.contains('E') && name == "HOME" || !USER_VARIABLES.iter().any(|own| name == own)
    };
    let mut env: Vec<_> = std::env::vars_os().filter(|(name, _)| is_kept(name)).collect();
    while let Some(entry) = args.next_if(|word| word.as_bytes().contains(&b'=')) {
        let entry = entry.to_string_lossy().into_owned();
        let (name, value) = entry.split_once('=').unwrap_or_default();
        env.retain(|(known, _)| known != name);
        env.push((name.into(), value.into()));
    }
    let mut argv: Vec<_> = args.collect();
    if flags.contains(['i', 's']) {
        let run = if argv.is_empty() { "exec \"${SHELL:-sh}\"" } else { "exec \"$@\"" };
        let script =
            if flags.contains('i') { format!("cd 2>/dev/null; {run}") } else { run.into() };
        argv.splice(..0, ["sh", "-c", &script, "sudo"].map(Into::into));
    } else if argv.is_empty() {
        return if flags.contains(['k', 'K', 'v']) { Ok(None) } else { Err(USAGE.into()) };
    }
    let user = [Some(user), group].into_iter().flatten().collect::<Vec<_>>().join(":".as_ref());
    let env = env.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect();
    let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
    Ok(Some(SudoRequest {
        user: user.to_string_lossy().replace('#', "").into(),
        umask: process::set_umask(0o022),
        program: Program { argv, env, cwd },
    }))
}

fn ask(request: &SudoRequest) -> io::Result<i32> {
    let mut init = UnixStream::connect_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
    let signals = Signals::catch(FORWARDED.into_iter())?;
    let stdio =
        [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
    frames::send_with(&init, request, &[stdio[0].as_fd(), stdio[1].as_fd(), io::stderr().as_fd()])?;
    loop {
        let mut poll = Poll::default();
        let (ended, signalled) = (poll.read(init.as_fd()), poll.read(signals.as_fd()));
        poll.wait(None)?;
        if poll.ready(ended) {
            let (status, _) = frames::receive(&init)?.ok_or(io::ErrorKind::UnexpectedEof)?;
            return Ok(reaper::end_as(status));
        } else if poll.ready(signalled) {
            init.write_all(&[signals.next()? as u8])?;
        }
    }
}
