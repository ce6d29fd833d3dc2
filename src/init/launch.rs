//! Carries out the supervisor's steps: those that end in becoming the engine, or those that set up a
//! sandbox's network namespace.
//!
//! Everything is mounted in a namespace of the launcher's own, so the host's mounts never change
//! and nothing is left to clean up, however the attempt ends.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::wire::{CONTROL_FD, Idmap, InitEvent, Program, Step};
use crate::{REFUSED, frames, sys};

struct Launcher {
    control: UnixStream,
    pins: VecDeque<File>,
    idmaps: HashMap<(u32, u32), OwnedFd>,
    /// The namespace for [`Step::JoinNetwork`].
    network: Option<OwnedFd>,
}

pub fn run(startup: sys::process::Startup) -> io::Result<()> {
    // The line comes as standard input, the one descriptor that `systemd-run` is sure to keep.
    let control = UnixStream::from(startup.move_stdin_to(CONTROL_FD)?);
    sys::process::new_session()?;
    let umask = sys::process::set_umask(0o022);
    let Some((steps, mut fds)) = frames::receive::<Vec<Step>>(&control)? else { return Ok(()) };
    let mut launcher =
        Launcher { control, pins: VecDeque::new(), idmaps: HashMap::new(), network: fds.pop() };
    for (index, step) in (0..).zip(&steps) {
        if let Step::Exec { .. } = step {
            sys::process::set_umask(umask);
        }
        if let Err(error) = launcher.take(step) {
            let report = InitEvent::StepFailed { index, errno: frames::errno(&error) };
            return frames::send(&launcher.control, &report, None).and(Err(error));
        }
    }
    Ok(())
}

impl Launcher {
    fn take(&mut self, step: &Step) -> io::Result<()> {
        match step {
            Step::Pin { path, recursive, read_only, idmap } => {
                self.pin(path, *recursive, *read_only, idmap.as_ref())
            }
            Step::PinOwnCgroup => {
                let groups = fs::read_to_string("/proc/self/cgroup")?;
                let own = groups.lines().find_map(|control| control.strip_prefix("0::/"));
                let own = Path::new("/sys/fs/cgroup").join(own.ok_or(io::ErrorKind::NotFound)?);
                self.pin(&own, false, true, None)
            }
            Step::Become { id } => sys::process::become_user(*id),
            Step::Enter => self.enter(),
            Step::EnterMounts => sys::process::unshare(sys::CLONE_NEWNS)
                .and_then(|()| sys::mount::stop_propagation()),
            Step::Limit { limit } => sys::process::lower_rlimit(limit.resource, limit.value),
            Step::Guard => guard(&mut self.control),
            Step::Devpts { path, options } => {
                fs::create_dir_all(path).and_then(|()| sys::mount::mount("devpts", path, options))
            }
            Step::Tmpfs { path } => sys::mount::mount("tmpfs", path, "mode=755".as_ref()),
            Step::Attach { path } => {
                let pin = self.pins.pop_front().ok_or(io::ErrorKind::NotFound)?;
                if pin.metadata()?.is_dir() {
                    fs::create_dir_all(path)?;
                } else if !path.exists() {
                    with_parent(path, || fs::write(path, ""))?;
                }
                sys::mount::attach(pin.as_fd(), path)
            }
            Step::Overlay { path, options } => {
                fs::create_dir_all(path)?;
                sys::mount::mount("overlay", path, options)
            }
            Step::Directory { path } => fs::create_dir_all(path),
            Step::File { path, bytes } => with_parent(path, || fs::write(path, bytes)),

            Step::Link { path, target } => {
                with_parent(path, || std::os::unix::fs::symlink(target, path))
            }
            Step::JoinNetwork => {
                sys::network::join(self.network.take().ok_or(io::ErrorKind::NotFound)?.as_fd())
            }
            Step::Netlink { protocol, messages, acknowledged } => {
                sys::network::configure(*protocol, messages, *acknowledged)
            }
            Step::BindDatagrams { address } => {
                let socket = UdpSocket::bind(address)?;
                sys::network::share_port(socket.as_fd())?;
                frames::send(&self.control, &InitEvent::Socket, Some(socket.as_fd()))
            }
            Step::BindTransparent { address } => {
                let listener = TcpListener::bind(address)?;
                sys::network::make_transparent(listener.as_fd())?;
                frames::send(&self.control, &InitEvent::Socket, Some(listener.as_fd()))
            }
            Step::Exec { program: Program { argv, env, cwd } } => {
                std::env::set_current_dir(cwd)?;
                sys::process::default_signals();
                Err(sys::process::exec(argv.first().ok_or(io::ErrorKind::NotFound)?, argv, env))
            }
        }
    }

    fn pin(
        &mut self,
        path: &Path,
        recursive: bool,
        read_only: bool,
        idmap: Option<&Idmap>,
    ) -> io::Result<()> {
        let pin = File::from(sys::mount::clone_tree(path, recursive, read_only)?);
        if let Some(idmap) = idmap {
            let mapped = self.map_owner(&pin, idmap.id);
            if idmap.required {
                mapped?;
            }
        }
        self.pins.push_back(pin);
        Ok(())
    }

    fn map_owner(&mut self, pin: &File, id: u32) -> io::Result<()> {
        let owner = pin.metadata().map(|source| (source.uid(), source.gid()))?;
        let namespace = match self.idmaps.entry(owner) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => new.insert(mapping(owner, id)?),
        };
        sys::mount::idmap(pin.as_fd(), namespace.as_fd())
    }

    fn enter(&mut self) -> io::Result<()> {
        let (uid, gid) = sys::process::ids();
        sys::process::unshare(sys::CLONE_NEWUSER | sys::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
        sys::mount::stop_propagation()?;
        frames::send(
            &self.control,
            &InitEvent::Entered,
            Some(File::open("/proc/self/ns/user")?.as_fd()),
        )
    }
}

/// Runs the remaining steps in a PID namespace, whose first process waits for the engine. Only the
/// engine's process returns. The launcher exits once the engine has, with its verdict.
///
/// An engine that detaches leaves helpers, which wait for ever if it dies before init starts. In
/// the namespace the kernel ends them, whichever other processes are killed along with the engine.
fn guard(control: &mut UnixStream) -> io::Result<()> {
    let (mut verdict, mut report) = io::pipe()?;
    sys::process::unshare(sys::CLONE_NEWPID)?;
    if sys::process::fork(0)?.is_some() {
        drop(report);
        sys::process::exit_now(if verdict.read_exact(&mut [0]).is_ok() { 0 } else { REFUSED })
    }
    sys::mount::mount("proc", "/proc".as_ref(), "".as_ref())?;
    let Some(engine) = sys::process::fork(0)? else { return Ok(()) };
    // The supervisor learns of init's death when the last copy of this socket is closed.
    *control = UnixStream::pair()?.0;
    // This ends when no child is left.
    while let Ok(ended) = sys::process::wait(-1, 0) {
        match ended {
            Some((pid, 0)) if pid == engine => drop(report.write_all(&[0])),
            Some((pid, _)) if pid == engine => break,
            _ => {}
        }
    }
    sys::process::exit_now(0)
}

/// Makes a user namespace that maps `owner` to `id`, by way of a short-lived child.
fn mapping((uid, gid): (u32, u32), id: u32) -> io::Result<OwnedFd> {
    let (mut held, holder) = io::pipe()?;
    let Some(pid) = sys::process::fork(sys::CLONE_NEWUSER)? else {
        drop(holder);
        let _ = held.read(&mut [0]);
        sys::process::exit_now(0)
    };
    let namespace = fs::write(format!("/proc/{pid}/uid_map"), format!("{uid} {id} 1"))
        .and_then(|()| fs::write(format!("/proc/{pid}/gid_map"), format!("{gid} {id} 1")))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    drop(holder);
    sys::process::wait(pid, 0)?;
    Ok(namespace?.into())
}

fn with_parent(path: &Path, create: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (create(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| create())
        }
        (created, _) => created,
    }
}
