//! PID 1: starts processes, reaps them, owns their terminals, and ends with its line.
//!
//! It has one thread, so that it counts once against a pids limit and can fork safely.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::pump::Pty;
use crate::sys::event::{Poll, Signals};
use crate::sys::{self, SIGCHLD, SIGCONT};
use crate::wire::{LINE_FD, Order, Report};
use crate::{child, line};

/// HUP, INT, QUIT, USR1, USR2 and TERM, which go on to the worker.
const FORWARDED: [i32; 6] = [1, 2, 3, 10, 12, 15];
const WORKER: u32 = 0;

struct Process {
    id: u32,
    pid: i32,
    pty: Option<Pty>,
    status: Option<i32>,
}

struct Init {
    line: UnixStream,
    processes: Vec<Process>,
    alone: bool,
}

pub fn run() -> io::Result<()> {
    sys::process::set_dumpable(false)?;
    let line = UnixStream::from(sys::process::inherited(LINE_FD)?);
    let signals = Signals::catch(FORWARDED.into_iter().chain([SIGCHLD]))?;
    line::send(&line, &Report::Ready, None)?;
    let mut init = Init { line, processes: Vec::new(), alone: true };
    loop {
        let mut poll = Poll::default();
        let (orders, signalled) = (poll.read(init.line.as_fd()), poll.read(signals.as_fd()));
        for pty in init.processes.iter().filter_map(|process| process.pty.as_ref()) {
            pty.watch(&mut poll);
        }
        poll.wait()?;
        if poll.ready(orders) {
            let Some((order, fds)) = line::receive(&init.line)? else { return Ok(()) };
            init.obey(order, fds)?;
        }
        if poll.ready(signalled) {
            match signals.next()? {
                SIGCHLD => init.reap(),
                signal => init.signal(WORKER, signal),
            }
        }
        init.pump_and_report()?;
    }
}

impl Init {
    fn obey(&mut self, order: Order, fds: Vec<OwnedFd>) -> io::Result<()> {
        match order {
            Order::Spawn { id, observed, terminal, rlimits } => {
                // Too few descriptors means that init had no room for them; the gate socket's
                // closing tells the supervisor.
                let Ok([gate, stdin, stdout, stderr]) = <[OwnedFd; 4]>::try_from(fds) else {
                    return Ok(());
                };
                let gate = UnixStream::from(gate);
                match child::spawn(&gate, [stdin, stdout, stderr], terminal, &rlimits, observed) {
                    Ok((pid, pty)) => {
                        self.alone = false;
                        self.processes.push(Process { id, pid, pty, status: None });
                    }
                    Err(error) => {
                        let errno = line::errno(&error);
                        let _ = line::send(&gate, &Report::SpawnFailed { errno }, None);
                    }
                }
            }
            Order::Signal { id, signal } => self.signal(id, signal),
            Order::Resize { id, window } => {
                if let Some(pty) = self.running(id).and_then(|process| process.pty.as_ref()) {
                    pty.resize(&window);
                }
            }
            Order::Socket { ipv6 } => {
                let socket = sys::socket::tcp(ipv6).ok();
                line::send(&self.line, &Report::Socket, socket.as_ref().map(AsFd::as_fd))?;
            }
        }
        Ok(())
    }

    fn running(&self, id: u32) -> Option<&Process> {
        self.processes.iter().find(|process| process.id == id && process.status.is_none())
    }

    fn signal(&self, id: u32, signal: i32) {
        if let Some(process) = self.running(id) {
            sys::process::signal_group(process.pid, signal);
        }
    }

    fn reap(&mut self) {
        loop {
            let (pid, status) = match sys::process::wait(-1, sys::WNOHANG | sys::WUNTRACED) {
                Ok(Some(changed)) => changed,
                Ok(None) => return,
                Err(_) => return self.alone = true,
            };
            let unreaped = |process: &&mut Process| process.pid == pid && process.status.is_none();
            let Some(process) = self.processes.iter_mut().find(unreaped) else { continue };
            if status & 0xff != 0x7f {
                process.status = Some(status);
            } else if process.pty.is_some() {
                // It suspended itself on Ctrl-Z, and has no shell above it to say `fg`.
                sys::process::signal_group(pid, SIGCONT);
            }
        }
    }

    fn pump_and_report(&mut self) -> io::Result<()> {
        let mut ended = Vec::new();
        self.processes.retain_mut(|process| {
            let drained = process.pty.as_mut().is_none_or(|pty| pty.pump(process.status.is_some()));
            let status = process.status.filter(|_| drained);
            ended.extend(status.map(|status| (process.id, status)));
            status.is_none()
        });
        for (id, status) in ended {
            line::send(&self.line, &Report::Exited { id, status, alone: self.alone }, None)?;
        }
        Ok(())
    }
}
