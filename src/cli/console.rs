//! Connects the caller's standard streams to the pipes of a process inside.

use std::convert::Infallible;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::terminal::{ClipboardFilter, DetachKeys, OneWay, RawMode, Typed};
use crate::base::{Error, Result, ResultExt};
use crate::sandbox::WindowSize;
use crate::supervisor::Sink;

const CHUNK: usize = 64 << 10;
const USUAL_SIZE: WindowSize = WindowSize { rows: 24, columns: 80, width: 0, height: 0 };

#[derive(clap::Args)]
pub struct Choice {
    /// Give the command a private terminal [default: if you are at one]
    #[arg(long, short, overrides_with = "no_tty")]
    tty: bool,
    /// Give the command pipes, even if you are at a terminal
    #[arg(long, short = 'T')]
    no_tty: bool,
}

impl Choice {
    pub fn given(&self) -> Option<bool> {
        (self.tty || self.no_tty).then_some(self.tty)
    }
}

/// The size of a new private terminal, and whether standard error belongs on it.
pub fn terminal(detached: bool) -> (WindowSize, bool) {
    let redirected = super::terminal::interactive() && !io::stderr().is_terminal();
    (super::terminal::size().unwrap_or(USUAL_SIZE), detached || !redirected)
}

/// The user's terminal while a process is shown on it. Dropping this restores the terminal.
pub enum Console {
    Raw(RawMode),
    OneWay(OneWay),
}

impl Console {
    /// Takes over the terminal. `has_terminal` says whether the process inside has one.
    pub fn open(has_terminal: bool) -> Result<Self> {
        if has_terminal && super::terminal::interactive() {
            return RawMode::enter().map(Self::Raw);
        }
        let screen = if stdout().is_terminal() { stdout() } else { stderr() };
        Ok(Self::OneWay(OneWay::new(screen)))
    }

    pub fn sinks(&self) -> [Sink; 2] {
        [stdout(), stderr()].map(|fd| -> Sink {
            let filter = fd.is_terminal().then(|| match self {
                Self::Raw(raw) => raw.filter(),
                Self::OneWay(screen) => screen.filter(),
            });
            Box::new(Stream { fd, filter, filtered: Vec::new() })
        })
    }

    pub fn show(&self, pipes: [PipeReader; 2]) -> Result<Shown> {
        let (finishing, finish) = io::pipe().context("cannot make a pipe")?;
        let finishing = Arc::new(finishing);
        let start = |(pipe, sink)| {
            let finishing = finishing.clone();
            thread::spawn(move || copy(pipe, sink, &finishing))
        };
        Ok(Shown { finish, threads: pipes.into_iter().zip(self.sinks()).map(start).collect() })
    }
}

/// Pipes that are being copied to the caller's streams.
pub struct Shown {
    finish: PipeWriter,
    threads: Vec<thread::JoinHandle<io::Result<Option<PipeReader>>>>,
}

impl Shown {
    /// Shows what the pipes hold by now. Whatever else keeps them open is not waited for. Returns
    /// those that were not read to their end.
    pub fn finish(self) -> Vec<PipeReader> {
        drop(self.finish);
        self.threads.into_iter().filter_map(|thread| thread.join().ok()?.ok()?).collect()
    }
}

fn copy(
    mut pipe: PipeReader,
    mut sink: Sink,
    finishing: &PipeReader,
) -> io::Result<Option<PipeReader>> {
    let mut chunk = vec![0; CHUNK];
    loop {
        let mut watched =
            [PollFd::new(&pipe, PollFlags::IN), PollFd::new(finishing, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[1].revents().is_empty() {
            let held = rustix::io::ioctl_fionread(&pipe)?;
            return io::copy(&mut (&pipe).take(held), &mut sink).map(|_| Some(pipe));
        }
        match pipe.read(&mut chunk)? {
            0 => return Ok(None),
            read => sink.write_all(&chunk[..read])?,
        }
    }
}

/// Why the caller's streams refused some of the worker's output.
static LOST: OnceLock<Errno> = OnceLock::new();

/// Fails if some output could not be written. The worker cannot know, so its status would hide
/// that.
pub fn check_nothing_was_lost() -> Result<()> {
    LOST.get().map_or(Ok(()), |errno| {
        Err(Error::new("cannot pass on the worker's output")
            .because(errno)
            .remedy("send it elsewhere; `immure logs` has what an attempt's own worker printed"))
    })
}

struct Stream {
    fd: BorrowedFd<'static>,
    filter: Option<ClipboardFilter>,
    filtered: Vec<u8>,
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        if let Some(filter) = &mut self.filter {
            self.filtered.clear();
            filter.filter(bytes, &mut self.filtered);
            rest = &self.filtered;
        }
        while !rest.is_empty() {
            match rustix::io::write(self.fd, rest) {
                Ok(written) => rest = &rest[written..],
                // The caller may have left its descriptor non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => wait_for(self.fd, PollFlags::OUT),
                Err(errno) => {
                    // A reader may leave and a terminal may hang up, but a file must take it all.
                    if errno != Errno::PIPE && self.filter.is_none() {
                        let _ = LOST.set(errno);
                    }
                    return Err(errno.into());
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn wait_for(fd: BorrowedFd, event: PollFlags) {
    let _ = poll(&mut [PollFd::new(&fd, event)], None);
}

/// Copies standard input into `pipe`. With `leave`, the detach keys end the copying and say so.
pub fn type_into(mut pipe: PipeWriter, leave: Option<oneshot::Sender<()>>) {
    let stdin = rustix::stdio::stdin();
    thread::spawn(move || {
        let (mut keys, mut typed) = (DetachKeys::default(), Vec::with_capacity(CHUNK));
        loop {
            typed.clear();
            let read = match leave {
                Some(_) => keys.read(stdin, &mut typed),
                None => (rustix::io::read(stdin, rustix::buffer::spare_capacity(&mut typed)))
                    .map(|read| if read == 0 { Typed::End } else { Typed::More })
                    .map_err(Into::into),
            };
            if pipe.write_all(&typed).is_err() {
                return;
            }
            match read.map_err(|error| Errno::from_io_error(&error)) {
                Ok(Typed::More) => {}
                Ok(Typed::Detach) => {
                    return leave.and_then(|leave| leave.send(()).ok()).unwrap_or_default();
                }
                Err(Some(Errno::AGAIN | Errno::INTR)) => wait_for(stdin, PollFlags::IN),
                // A job in the background may not read its terminal until it is brought back.
                Err(Some(Errno::IO)) if stdin.is_terminal() => {
                    thread::sleep(Duration::from_millis(200))
                }
                Ok(Typed::End) | Err(_) => return,
            }
        }
    });
}

/// Passes on the size of the user's terminal, now and at each change.
pub async fn follow_window(has_terminal: bool, resize: impl AsyncFn(WindowSize)) -> Infallible {
    if let Some(Ok(mut changes)) = has_terminal.then(|| signal(SignalKind::window_change())) {
        loop {
            if let Some(size) = super::terminal::size() {
                resize(size).await;
            }
            changes.recv().await;
        }
    }
    std::future::pending().await
}
