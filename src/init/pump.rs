//! Moves bytes between descriptors without ever blocking PID 1.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use crate::sys::{self, event::Poll};
use crate::wire::Window;

const CHUNK: usize = 16 << 10;
/// The most bytes that are passed on after an exit. It is more than a terminal buffers, so any more
/// come from a leftover process, which must not delay the exit.
const MAX_DRAIN: usize = 256 << 10;

#[derive(PartialEq)]
pub enum Flow {
    Moved(usize),
    /// The source has nothing just now.
    Empty,
    /// The sink takes nothing just now.
    Full,
    Closed,
}

/// One direction, between descriptors that are not blocking.
pub struct Pump {
    from: File,
    to: File,
    waiting: Vec<u8>,
    closed: bool,
}

impl Pump {
    pub fn new(from: OwnedFd, to: OwnedFd) -> io::Result<Self> {
        sys::event::never_block(from.as_fd())?;
        sys::event::never_block(to.as_fd())?;
        Ok(Self { from: from.into(), to: to.into(), waiting: Vec::new(), closed: false })
    }

    pub fn watch(&self, poll: &mut Poll) {
        match (self.closed, self.waiting.is_empty()) {
            (true, _) => {}
            (_, true) => drop(poll.read(self.from.as_fd())),
            (_, false) => drop(poll.write(self.to.as_fd())),
        }
    }

    pub fn step(&mut self) -> Flow {
        let flow = if self.closed { Flow::Closed } else { self.transfer() };
        self.closed = flow == Flow::Closed;
        flow
    }

    fn transfer(&mut self) -> Flow {
        if self.waiting.is_empty() {
            let mut chunk = [0; CHUNK];
            match self.from.read(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Flow::Empty,
                Ok(0) | Err(_) => return Flow::Closed,
                Ok(read) => self.waiting.extend(&chunk[..read]),
            }
        }
        match self.to.write(&self.waiting) {
            Ok(written) => Flow::Moved(self.waiting.drain(..written).len()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Flow::Full,
            Err(_) => Flow::Closed,
        }
    }
}

/// A private terminal, joined to a pair of pipes from the host.
pub struct Pty {
    input: Pump,
    output: Pump,
    drained: usize,
    /// Keeps the terminal open while a program closes and reopens it.
    inner: OwnedFd,
}

impl Pty {
    /// Opens a terminal. Also returns the side that the process gets.
    pub fn open(input: OwnedFd, output: OwnedFd, window: &Window) -> io::Result<(Self, OwnedFd)> {
        let (outer, inner) = sys::terminal::open()?;
        let pty = Self {
            input: Pump::new(input, outer.try_clone()?)?,
            output: Pump::new(outer, output)?,
            drained: 0,
            inner: inner.try_clone()?,
        };
        pty.resize(window);
        Ok((pty, inner))
    }

    pub fn resize(&self, window: &Window) {
        let size = [window.rows, window.columns, window.width, window.height];
        sys::terminal::resize(self.inner.as_fd(), size);
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.input.watch(poll);
        self.output.watch(poll);
    }

    /// Moves pending bytes. Once the process has `exited`, says whether all that it wrote has gone
    /// out.
    pub fn pump(&mut self, exited: bool) -> bool {
        if !exited {
            self.input.step();
            self.output.step();
            return false;
        }
        self.input.closed = true;
        while self.drained < MAX_DRAIN {
            match self.output.step() {
                Flow::Moved(bytes) => self.drained += bytes,
                Flow::Full => return false,
                Flow::Empty | Flow::Closed => break,
            }
        }
        true
    }
}
