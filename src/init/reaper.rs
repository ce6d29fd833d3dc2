//! The subreaper above one command inside, so that a kill reaches all that the command started.
//!
//! It ends when the command does, with the command's status. What the command leaves running then
//! goes to init, and lives on.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use crate::keep;
use crate::sys::event::{Poll, Signals};
use crate::sys::process::{self, ForkedChild};
use crate::sys::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, WNOHANG, WUNTRACED};

/// Signal n for the command is sent to its reaper as this plus n, a real-time signal. So SIGKILL can
/// be caught, and a signal to every process does not reach the command twice.
const FORWARD_OFFSET: i32 = 33;

/// Has the reaper `pid` send `signal` to its command's process group, or with SIGKILL end the tree.
pub fn forward(pid: i32, signal: i32) {
    if (1..32).contains(&signal) {
        process::signal_process(pid, FORWARD_OFFSET + signal);
        process::signal_process(pid, SIGCONT);
    }
}

/// Runs `command` in a child, and returns its status as `waitpid` gives it. Each byte from `client`
/// is a signal to forward, and the client's end kills the tree.
pub fn supervise(
    forked: &ForkedChild,
    client: Option<&UnixStream>,
    has_terminal: bool,
    command: impl Fn(&ForkedChild) -> i32,
) -> io::Result<i32> {
    process::become_subreaper()?;
    let signals = Signals::catch(1..=64)?;
    let leader = process::spawn(command)?;
    forked.close_all_but(&[signals.as_fd(), client.map_or(signals.as_fd(), AsFd::as_fd)])?;
    loop {
        let mut poll = Poll::default();
        let (signalled, asked) =
            (poll.read(signals.as_fd()), client.map(|client| poll.read(client.as_fd())));
        poll.wait(None)?;
        let signal = match (client, asked) {
            (Some(mut client), Some(asked)) if poll.ready(asked) => {
                let mut byte = [0];
                client.read_exact(&mut byte).map_or(SIGKILL, |()| byte[0].into())
            }
            _ if poll.ready(signalled) => signals.next()? - FORWARD_OFFSET,
            _ => continue,
        };
        if signal > 0 {
            process::signal_group(leader, signal);
        }
        if signal == SIGKILL {
            keep::kill_descendants();
            return Ok(SIGKILL);
        }
        while signal == SIGCHLD - FORWARD_OFFSET
            && let Some((pid, status)) = process::wait(-1, WNOHANG | WUNTRACED)?
        {
            if pid == leader && status & 0xff != 0x7f {
                return Ok(status);
            } else if pid == leader && has_terminal {
                // Init decides whether it goes on.
                process::signal_process(std::process::id() as i32, SIGSTOP);
            }
        }
    }
}

/// Ends this process by the signal in `status`, or else returns the exit code in it.
pub fn end_as(status: i32) -> i32 {
    let signal @ 1.. = status & 0x7f else { return (status >> 8) & 0xff };
    process::default_signals();
    process::signal_process(std::process::id() as i32, signal);
    128 + signal
}
