//! Finding an attempt's processes in the host's `/proc`, and ending them.
//!
//! Membership is by namespace, cgroup and recorded identity, none of which a process can shed.
//! Each namespace is held open, because the kernel gives a freed one's number to the next.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout_at};

use crate::host::process::{self, Handle, Identity};
use crate::record::{Cgroup, Settlement};

/// How long killed processes get to exit, before they are reported as survivors.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Namespace {
    kind: &'static str,
    /// What `/proc/PID/ns/KIND` reads for a member.
    link: String,
    _held: Arc<File>,
}

impl Namespace {
    pub fn hold(kind: &'static str, file: File) -> io::Result<Self> {
        let number = file.metadata()?.ino();
        // Holding our own would make every bystander a member.
        if std::fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() == number {
            return Err(io::Error::other(format!("its {kind} namespace is the host's own")));
        }
        Ok(Self { kind, link: format!("{kind}:[{number}]"), _held: file.into() })
    }

    pub fn of(pid: i32, kind: &'static str) -> io::Result<Self> {
        Self::hold(kind, File::open(format!("/proc/{pid}/ns/{kind}"))?)
    }

    /// Holds the namespace that contains all that `init` starts. That is its PID namespace, or for
    /// gVisor's Sentry, which stays in the host's, its user namespace.
    pub fn around(init: i32) -> Option<Self> {
        Self::of(init, "pid").or_else(|_| Self::of(init, "user")).ok()
    }

    /// Whether `pid` is a member. `None` if it is gone or cannot be read, so no other namespace
    /// need be asked.
    fn has(&self, proc: &File, pid: i32) -> io::Result<Option<bool>> {
        let mut link = [0u8; 40];
        match rustix::fs::readlinkat_raw(proc, format!("{pid}/ns/{}", self.kind), &mut link[..]) {
            Ok(length) => Ok(Some(&link[..length] == self.link.as_bytes())),
            // A namespace's owner may read all of its members, so a closed process is a stranger.
            Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

#[derive(Default)]
pub struct ProcessSet {
    /// The worker's PID namespace.
    pub inside: Option<Namespace>,
    /// The launcher's user namespace, in which the engine's helpers live.
    pub engine: Option<Namespace>,
    pub cgroup: Option<Cgroup>,
    pub init: Option<Identity>,
    /// Where there is no PID namespace, the subreaper whose descendants are the members.
    pub holder: Option<Identity>,
    /// The launcher, init's parent and the relay's host commands.
    pub recorded: Vec<Identity>,
}

#[derive(Default)]
struct Scan {
    scanned: u32,
    /// The worker's processes, init apart.
    inside: Vec<i32>,
    others: Vec<i32>,
}

impl ProcessSet {
    /// Calls `act` on each live member, through a handle that was opened before the last check of
    /// membership, so a pid that a bystander has taken over is never acted on.
    fn scan(&self, act: impl Fn(i32, &Handle, bool)) -> io::Result<Scan> {
        let proc = File::open("/proc")?;
        let scoped = self.cgroup.as_ref().map(Cgroup::pids).unwrap_or_default();
        let mut scan = Scan::default();
        let pids = process::pids(&proc)?;
        let holder = self.holder.as_ref().map(Identity::open).transpose()?.flatten();
        scan.scanned = pids.len() as u32;
        for pid in pids {
            let in_scope = || {
                scoped.contains(&pid) && self.cgroup.iter().any(|group| group.pids().contains(&pid))
            };
            let place = || -> io::Result<Option<bool>> {
                let is_init = self.init.as_ref().is_some_and(|init| init.pid == pid);
                let within = |namespace: &Option<Namespace>| {
                    namespace.as_ref().map_or(Ok(Some(false)), |held| held.has(&proc, pid))
                };
                let is_held = || -> io::Result<bool> {
                    let Some((handle, identity)) = holder.as_ref().zip(self.holder.as_ref()) else {
                        return Ok(false);
                    };
                    Ok(descends(pid, identity)? && !handle.has_ended())
                };
                let inside = within(&self.inside)?;
                if inside == Some(true) || is_held()? {
                    return Ok(Some(!is_init));
                }
                let helps = inside.is_some() && within(&self.engine)? == Some(true);
                Ok((helps || in_scope() || self.is_recorded(pid)?).then_some(false))
            };
            if place()?.is_none() {
                continue;
            }
            let Some(handle) = Handle::open(pid)? else { continue };
            match place()? {
                Some(inside) if !handle.has_ended() => {
                    act(pid, &handle, inside);
                    if inside { &mut scan.inside } else { &mut scan.others }.push(pid);
                }
                Some(_) => handle.reap(),
                None => {}
            }
        }
        Ok(scan)
    }

    pub fn pids(&self) -> io::Result<Vec<i32>> {
        self.scan(|_, _, _| ()).map(|scan| [scan.inside, scan.others].concat())
    }

    /// The worker's processes, init apart.
    pub fn workers(&self) -> io::Result<Vec<Identity>> {
        let found = std::cell::RefCell::new(Vec::new());
        // The handle shows that the pid was still the member's when it was identified.
        self.scan(|pid, handle, inside| {
            let identity = inside.then(|| Identity::of(pid).ok()?).flatten();
            found.borrow_mut().extend(identity.filter(|_| !handle.has_ended()));
        })?;
        Ok(found.into_inner())
    }

    /// A second handle on the worker's processes, without the engine's.
    pub fn of_worker(&self) -> Self {
        Self {
            inside: self.inside.clone(),
            init: self.init.clone(),
            holder: self.holder.clone(),
            ..Self::default()
        }
    }

    pub fn is_helper(&self, pid: i32) -> bool {
        let has = |held: &Namespace| File::open("/proc").and_then(|proc| held.has(&proc, pid));
        self.engine.as_ref().is_some_and(|held| has(held).is_ok_and(|has| has == Some(true)))
    }

    fn is_recorded(&self, pid: i32) -> io::Result<bool> {
        let mut named =
            self.recorded.iter().chain(&self.init).filter(|known| known.pid == pid).peekable();
        if named.peek().is_none() {
            return Ok(false);
        }
        let found = Identity::of(pid)?;
        Ok(named.any(|known| Some(known) == found.as_ref()))
    }

    /// Sends SIGTERM to the worker's processes, and gives them `grace` to go, or until `hurry`.
    pub async fn terminate(
        &self,
        grace: Duration,
        hurry: impl Future<Output = ()>,
    ) -> io::Result<Settlement> {
        let ask = |_, handle: &Handle, inside| {
            if inside {
                handle.signal(Signal::TERM);
                handle.signal(Signal::CONT);
            }
        };
        let terminated = self.scan(ask)?.inside.len() as u32;
        let (end, mut left, mut pause) =
            (Instant::now() + grace, terminated, Duration::from_millis(1));
        let mut hurry = std::pin::pin!(hurry);
        while left > 0 && Instant::now() < end {
            tokio::select! { () = sleep(pause) => {}, () = &mut hurry => break }
            pause = (pause * 2).min(POLL * 5);
            left = self.scan(|_, _, _| ())?.inside.len() as u32;
        }
        Ok(Settlement { terminated, killed: left, ..Settlement::default() })
    }

    /// Kills every member, and scans until none is left or the timeout passes.
    pub async fn kill(&self, mut settlement: Settlement) -> io::Result<Settlement> {
        let end = Instant::now() + TIMEOUT;
        // The helpers go first, or conmon would answer init's death by starting another podman.
        // Init's death then takes its whole namespace with it, however fast that forks.
        let known = self.recorded.iter().chain(&self.init).map(Identity::open);
        let known: Vec<Handle> = known.filter_map(Result::transpose).collect::<io::Result<_>>()?;
        known.iter().for_each(|handle| handle.signal(Signal::KILL));
        for handle in &known {
            let _ = timeout_at(end, handle.ended()).await;
        }
        loop {
            // A scan can miss a process that keeps forking and exiting. The holder cannot: it ends
            // only when it has no child, so it is never killed, and it counts until it has ended.
            let holder = self.holder.as_ref().map(Identity::open).transpose()?.flatten();
            holder.iter().for_each(|holder| {
                [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| holder.signal(signal))
            });
            let spared = self.holder.as_ref().map(|holder| holder.pid).filter(|_| holder.is_some());
            let scan = self.scan(|pid, handle, _| {
                if Some(pid) != spared {
                    handle.signal(Signal::KILL);
                }
            })?;
            let mut left: Vec<i32> = [scan.inside, scan.others].concat();
            left.extend(spared.filter(|pid| !left.contains(pid)));
            if left.is_empty() || Instant::now() >= end {
                let survivors = left.into_iter().map(Identity::of).filter_map(Result::transpose);
                settlement.survivors = survivors.collect::<io::Result<_>>()?;
                settlement.scanned = scan.scanned;
                return Ok(settlement);
            }
            sleep(POLL / 4).await;
        }
    }
}

/// Whether `pid` descends from `ancestor`. Most walks end at once, as a descendant is never the
/// older.
fn descends(mut pid: i32, ancestor: &Identity) -> io::Result<bool> {
    while let Some(stat) = process::stat(pid)?.filter(|stat| stat.starttime >= ancestor.start_time)
    {
        if stat.ppid == ancestor.pid {
            return Ok(true);
        }
        pid = stat.ppid;
    }
    Ok(false)
}
