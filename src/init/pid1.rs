//! PID 1: starts processes, reaps them, owns their terminals, and exits when its socket closes.
//!
//! It has one thread, so that it counts once against a pids limit and can fork safely.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::bridge::Bridges;
use crate::pump::Pty;
use crate::sys::event::{Poll, Signals};
use crate::sys::{self, SIGCHLD, SIGCONT, SIGTERM};
use crate::users::{self, Users};
use crate::wire::{CONTROL_FD, Ids, InitEvent, InitRequest};
use crate::{child, frames, reaper, sudo};

/// HUP, INT, QUIT, USR1, USR2 and TERM, which go on to the worker.
const FORWARDED: [i32; 6] = [1, 2, 3, 10, 12, 15];
const WORKER: u32 = 0;

struct Process {
    id: u32,
    pid: i32,
    pty: Option<Pty>,
    status: Option<i32>,
}

impl Process {
    fn signal(&self, signal: i32) {
        match self.id {
            WORKER => sys::process::signal_group(self.pid, signal),
            _ => reaper::forward(self.pid, signal),
        }
    }
}

struct Init {
    control: UnixStream,
    processes: Vec<Process>,
    alone: bool,
    is_pause_allowed: bool,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    is_overdue: bool,
    bridges: Bridges,
    confinement: child::Confinement,
    /// Where `sudo` asks, in a sandbox that has users.
    sudo: Option<UnixListener>,
}

/// Runs PID 1. With `id`, it starts as uid 0 under gVisor and first becomes that user.
pub fn run(startup: sys::process::Startup, id: Option<&str>) -> io::Result<()> {
    id.map(become_mapped).transpose()?;
    sys::process::set_dumpable(false)?;
    let control = UnixStream::from(startup.inherited(CONTROL_FD)?);
    // All of them, since gVisor lets a signal's default action end even PID 1.
    let signals = Signals::catch(1..=64)?;
    frames::send(&control, &InitEvent::Ready { inside: None }, None)?;
    let mut init = Init {
        control,
        processes: Vec::new(),
        alone: true,
        is_pause_allowed: false,
        terminate_at: None,
        kill_at: None,
        is_overdue: false,
        bridges: Bridges::default(),
        confinement: child::Confinement::default(),
        sudo: None,
    };
    loop {
        let mut poll = Poll::default();
        let (requests, signalled) = (poll.read(init.control.as_fd()), poll.read(signals.as_fd()));
        for pty in init.processes.iter().filter_map(|process| process.pty.as_ref()) {
            pty.watch(&mut poll);
        }
        init.bridges.watch(&mut poll);
        let sudo = init.sudo.as_ref().map(|listener| poll.read(listener.as_fd()));
        let next = init.terminate_at.or(init.kill_at);
        poll.wait(next.map(|at| at.saturating_duration_since(Instant::now())))?;
        if poll.ready(requests) {
            let Some((request, fds)) = frames::receive(&init.control)? else { return Ok(()) };
            init.obey(request, fds)?;
        }
        if sudo.is_some_and(|slot| poll.ready(slot)) {
            init.serve_sudo();
        }
        if poll.ready(signalled) {
            match signals.next()? {
                SIGCHLD => init.reap(),
                signal if FORWARDED.contains(&signal) => init.signal(WORKER, signal),
                _ => {}
            }
        }
        let is_due = |at: &mut Instant| *at <= Instant::now();
        if init.terminate_at.take_if(is_due).is_some() {
            init.terminate_all();
        }
        // Its exit takes every other process with it.
        if init.kill_at.take_if(is_due).is_some() {
            return Ok(());
        }
        init.bridges.pump();
        init.pump_and_report()?;
    }
}

fn become_mapped(id: &str) -> io::Result<()> {
    let id = id.parse().map_err(io::Error::other)?;
    users::enter_new(&Ids { uid: id, gid: id })?;
    sys::confine::drop_capabilities()
}

/// Signals all other processes. Only a real PID 1 does so, as outside a PID namespace that would
/// reach the host's.
fn signal_all(signal: i32) -> u32 {
    if std::process::id() != 1 {
        return 0;
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let others = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let count = others.filter(|pid| *pid != 1).count();
    sys::process::signal_process(-1, signal);
    count as u32
}

impl Init {
    fn obey(&mut self, request: InitRequest, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        match request {
            InitRequest::Spawn { id, observed, terminal, rlimits, user } => {
                // Too few descriptors means that init had no room for them; the gate socket's
                // closing tells the supervisor.
                let Ok([gate, stdin, stdout, stderr]) = <[OwnedFd; 4]>::try_from(fds) else {
                    return Ok(());
                };
                let gate = UnixStream::from(gate);
                match child::spawn(
                    &gate,
                    [stdin, stdout, stderr],
                    terminal,
                    &child::Setup {
                        rlimits: &rlimits,
                        observed,
                        user: user.as_deref(),
                        confinement: &self.confinement,
                    },
                ) {
                    Ok((pid, pty)) => {
                        self.alone = false;
                        self.processes.push(Process { id, pid, pty, status: None });
                    }
                    Err(error) => {
                        let errno = frames::errno(&error);
                        let _ = frames::send(&gate, &InitEvent::SpawnFailed { errno }, None);
                    }
                }
            }
            InitRequest::Signal { id, signal } => self.signal(id, signal),
            InitRequest::Resize { id, window } => {
                if let Some(pty) = self.running(id).and_then(|process| process.pty.as_ref()) {
                    pty.resize(&window);
                }
            }
            InitRequest::Confine { filter } => {
                sys::confine::install_filter(&filter)?;
                (self.confinement.by_init, self.confinement.ruleset) = (true, fds.pop());
            }
            InitRequest::Users { main, filters, rlimits } => {
                // A namespace's processes count against the limit of the one that made it.
                for limit in rlimits {
                    sys::process::lower_rlimit(limit.resource, limit.value)?;
                }
                self.confinement.users = Some(Users::new(main, filters)?);
                self.sudo = Some(sudo::listen()?);
            }
            InitRequest::Accept { address } => {
                drop(fds.try_into().map(|pipes| self.bridges.accept_on(address, pipes)))
            }
            InitRequest::Dial { address } => {
                drop(fds.try_into().map(|pipes| self.bridges.dial(address, pipes)))
            }
            InitRequest::SignalAll { signal } => {
                frames::send(
                    &self.control,
                    &InitEvent::Signalled { count: signal_all(signal) },
                    None,
                )?;
            }
            InitRequest::AllowPause { is_allowed } => {
                self.is_pause_allowed = is_allowed;
                // One of them may have suspended itself meanwhile.
                let has_terminal =
                    |process: &&Process| process.pty.is_some() && process.status.is_none();
                for process in self.processes.iter().filter(has_terminal).filter(|_| !is_allowed) {
                    process.signal(SIGCONT);
                }
            }
            InitRequest::Deadline { terminate_ms, kill_ms } => {
                let after = |time| Instant::now().checked_add(Duration::from_millis(time));
                (self.terminate_at, self.kill_at) = (terminate_ms.and_then(after), after(kill_ms));
            }
            InitRequest::Echo => {
                self.bridges.pump();
                frames::send(&self.control, &InitEvent::Echo, None)?;
            }
            InitRequest::Socket { ipv6 } => {
                let socket = sys::socket::tcp(ipv6).ok();
                frames::send(&self.control, &InitEvent::Socket, socket.as_ref().map(AsFd::as_fd))?;
            }
        }
        Ok(())
    }

    /// Hands a caller of `sudo` to a child, since the caller may never say what it wants.
    fn serve_sudo(&mut self) {
        let client = self.sudo.as_ref().and_then(|listener| listener.accept().ok());
        if let Some(((client, _), users)) = client.zip(self.confinement.users.as_ref()) {
            let _ = sys::process::spawn(|child| sudo::serve(child, &client, users).is_err().into());
            self.alone = false;
        }
    }

    fn terminate_all(&mut self) {
        self.is_overdue = self.running(WORKER).is_some();
        for signal in [SIGTERM, SIGCONT] {
            if signal_all(signal) == 0 {
                self.processes.iter().for_each(|process| self.signal(process.id, signal));
            }
        }
    }

    fn running(&self, id: u32) -> Option<&Process> {
        self.processes.iter().find(|process| process.id == id && process.status.is_none())
    }

    fn signal(&self, id: u32, signal: i32) {
        if let Some(process) = self.running(id) {
            process.signal(signal);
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
            } else if process.pty.is_some() && !self.is_pause_allowed {
                // It suspended itself on Ctrl-Z, and has no shell above it to say `fg`.
                process.signal(SIGCONT);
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
            let report =
                InitEvent::Exited { id, status, alone: self.alone, is_overdue: self.is_overdue };
            frames::send(&self.control, &report, None)?;
        }
        Ok(())
    }
}
