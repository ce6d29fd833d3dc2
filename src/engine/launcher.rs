//! Starts the launcher, and explains why it or its engine failed.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinHandle;

use crate::base::frames::{Frame, Frames};
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::host::namespaces;
use crate::host::process::Handle;
use crate::init::wire::{self, Idmap, InitEvent, Step};

const MAX_STDERR_TAIL: usize = 4096;

pub struct Launcher {
    child: Child,
    pub handle: Handle,
    pub socket: Arc<Frames>,
    steps: Vec<Step>,
    stderr_tail: JoinHandle<Vec<u8>>,
}

impl Launcher {
    /// Starts the launcher, under `wrapper` if there is one. It then waits for [`Self::send`], so
    /// that its pid can be recorded before it does anything.
    pub fn spawn(init: &Path, wrapper: Option<Command>, stdout: Option<OwnedFd>) -> Result<Self> {
        let mut command = wrapper.map_or_else(
            || {
                let mut alone = Command::new(init);
                alone.env_clear();
                alone
            },
            |mut wrapper| {
                wrapper.arg(init);
                wrapper
            },
        );
        let start = move || -> io::Result<Self> {
            let (socket, theirs) = Frames::pair(wire::MAX_EVENT_SIZE)?;
            let (stderr_pipe, stderr) = io::pipe()?;
            let stdout = stdout.map_or_else(|| stderr.try_clone().map(OwnedFd::from), Ok)?;
            command.arg("launch").stdin(theirs).stdout(stdout).stderr(stderr);
            let child = spawn_when_not_busy(&mut command)?;
            let handle = Handle::open(child.id() as i32)?.ok_or(io::ErrorKind::NotFound)?;
            let stderr_tail = tokio::spawn(tail(Receiver::from_owned_fd(stderr_pipe.into())?));
            Ok(Self { child, handle, socket: socket.into(), steps: Vec::new(), stderr_tail })
        };
        start().map_err(|cause| {
            ErrorKind::Unsupported
                .error(format!("cannot start {}", init.display()))
                .because(cause)
                .remedy("IMMURE_HOME must be on a file system that is not mounted noexec")
        })
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub async fn send(&mut self, steps: Vec<Step>) {
        self.send_with(steps, &[]).await;
    }

    /// Sends steps that need descriptors.
    pub async fn send_with(&mut self, steps: Vec<Step>, fds: &[BorrowedFd<'_>]) {
        // A launcher that is gone already shows in `next`, with what it said.
        let _ = self.socket.send(&wire::encode(&steps), fds).await;
        self.steps = steps;
    }

    /// Receives the next event, or `None` once the socket has closed.
    pub async fn next(&mut self) -> Result<Option<(InitEvent, Frame)>> {
        let Some(frame) = self.socket.receive().await.context("cannot hear the launcher")? else {
            return Ok(None);
        };
        match wire::decode(&frame.bytes) {
            Some(InitEvent::StepFailed { index, errno }) => {
                Err(self.explain(index as usize, errno))
            }
            Some(report) => Ok(Some((report, frame))),
            None => Err(ErrorKind::Denied
                .error("the engine started something that is not immure's init")
                .remedy("check the pinned tools with `immure toolroot verify`")),
        }
    }

    /// The end of what the launcher and its engine printed.
    pub async fn stderr_tail(&mut self) -> String {
        let tail = tokio::time::timeout(Duration::from_secs(5), &mut self.stderr_tail).await;
        match String::from_utf8_lossy(&tail.ok().and_then(Result::ok).unwrap_or_default()).trim() {
            "" => "it ended without saying why".into(),
            said => said.into(),
        }
    }

    /// Reaps the launcher if it has ended, and returns whether it succeeded.
    pub fn reap(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_some_and(|status| status.success()))
    }

    fn explain(&self, index: usize, errno: i32) -> Error {
        let cause = io::Error::from_raw_os_error(errno);
        let cannot = |verb: &str, path: &Path| {
            ErrorKind::Unsupported.error(format!("cannot {verb} {}", path.display()))
        };
        let (error, remedy) = match (self.steps.get(index), errno) {
            (_, libc::ENOSYS) => (
                ErrorKind::Unsupported.error("this kernel is too old"),
                "immure needs Linux 5.14 or later",
            ),
            (Some(Step::Enter), _)
            | (
                Some(
                    Step::Pin { idmap: None | Some(Idmap { required: false, .. }), .. }
                    | Step::Tmpfs { .. },
                ),
                libc::EPERM | libc::EACCES,
            )
            | (Some(Step::Pin { .. }), libc::ENOSPC) => {
                return namespaces::refusal(&cause);
            }
            (Some(Step::Pin { path, .. }), libc::ELOOP) => (
                cannot("mount", path),
                "it became a link after it was checked; find out why, and run again",
            ),
            (Some(Step::Pin { path, idmap: Some(_), .. }), libc::EINVAL | libc::EPERM) => (
                cannot("make an idmapped mount of", path),
                "root needs CAP_SYS_ADMIN and a file system such as ext4, XFS or btrfs for that; \
                 or run immure as an ordinary user",
            ),
            (Some(Step::Pin { path, .. }), _) => {
                (cannot("mount", path), "check that you can read it")
            }
            (Some(Step::Overlay { .. }), _) => (
                cannot(
                    "make an overlay of",
                    self.lower_of(index).unwrap_or("a directory".as_ref()),
                ),
                "it must hold no other mount, and IMMURE_HOME must be on a local file system; \
                 for a cache, set `caches = \"copy\"` under [filesystem]",
            ),
            (Some(Step::Exec { program }), _) => (
                cannot("start", program.argv.first().map_or("the engine".as_ref(), Path::new)),
                "check the pinned tools with `immure toolroot verify`",
            ),
            (
                Some(
                    Step::JoinNetwork
                    | Step::Netlink { .. }
                    | Step::BindDatagrams { .. }
                    | Step::BindTransparent { .. },
                ),
                _,
            ) => (
                ErrorKind::Unsupported.error("cannot set up the network inside"),
                "use programs that obey HTTPS_PROXY",
            ),
            (Some(Step::Guard), libc::EPERM) => {
                let remedy = namespaces::engine_remedy("proc");
                return ErrorKind::Unsupported
                    .error("cannot mount /proc for podman")
                    .because(cause)
                    .remedy(remedy);
            }
            _ => (
                ErrorKind::Unsupported.error("cannot stage the confinement"),
                "run `immure doctor`",
            ),
        };
        error.because(cause).remedy(remedy)
    }

    /// Finds the host path under a failed overlay. Pins are attached in order, so the n-th `Attach`
    /// names the n-th pin.
    fn lower_of(&self, overlay: usize) -> Option<&Path> {
        let Step::Overlay { options, .. } = &self.steps[overlay] else { return None };
        let lower =
            Path::new(options.to_str()?.strip_prefix("lowerdir=")?.split([',', ':']).next()?);
        let mut attached = self.steps.iter().filter(|step| matches!(step, Step::Attach { .. }));
        let place =
            attached.position(|step| matches!(step, Step::Attach { path } if path == lower))?;
        let mut pins =
            self.steps.iter().filter(|step| matches!(step, Step::Pin { .. } | Step::PinOwnCgroup));
        if let Step::Pin { path, .. } = pins.nth(place)? { Some(path) } else { None }
    }
}

/// Spawns, and retries on ETXTBSY: another thread's fork can hold a new executable open briefly.
fn spawn_when_not_busy(command: &mut Command) -> io::Result<Child> {
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10));
            }
            spawned => return spawned,
        }
    }
    command.spawn()
}

/// Reads a pipe to its end, and returns the last bytes.
pub async fn tail(mut pipe: impl tokio::io::AsyncRead + Unpin) -> Vec<u8> {
    let (mut kept, mut chunk) = (Vec::new(), [0; 1024]);
    while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
        kept.extend(&chunk[..read]);
        kept.drain(..kept.len().saturating_sub(MAX_STDERR_TAIL));
    }
    kept
}

impl Drop for Launcher {
    /// Ends and reaps a launcher that was never given its steps.
    fn drop(&mut self) {
        if self.steps.is_empty() {
            self.handle.signal(rustix::process::Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
