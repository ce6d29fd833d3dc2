//! Reads and writes the protocol's lines, each direction on a thread of its own.
//!
//! Standard input and output may be pipes, sockets or files, so they are used blocking.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, mpsc as blocking};

use tokio::sync::{mpsc, oneshot};

use super::limits::LIMITS;
use crate::base::lock;

pub enum Incoming {
    Line(Vec<u8>),
    /// A line over the limit, which was skipped.
    TooLong,
}

pub struct Transport {
    /// Closes at the end of standard input.
    pub incoming: mpsc::Receiver<Incoming>,
    pub outbox: Outbox,
    /// Resolves once nothing more is written: after [`Outbox::close`], or when the client has left.
    pub written: oneshot::Receiver<()>,
}

/// The lines that wait to be written.
#[derive(Clone)]
pub struct Outbox {
    lines: blocking::Sender<Option<String>>,
    unread: Arc<Unread>,
}

/// How many bytes wait, and a signal that they have become fewer.
type Unread = (Mutex<usize>, Condvar);

impl Outbox {
    /// Queues a line, and never blocks.
    pub fn send(&self, line: String) {
        *lock(&self.unread.0) += line.len();
        let _ = self.lines.send(Some(line));
    }

    /// Ends the output after the lines that are queued.
    pub fn close(&self) {
        let _ = self.lines.send(None);
    }
}

/// Takes standard input and output for the protocol alone. No program that immure starts can then
/// read a request or write a reply.
pub fn open() -> io::Result<Transport> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    for stream in [&input, &output] {
        rustix::io::ioctl_fionbio(stream, false)?;
    }

    let ((requests, incoming), (lines, queued)) = (mpsc::channel(1), blocking::channel());
    let (unread, (done, written)) = (Arc::<Unread>::default(), oneshot::channel());
    let (reader, writer) = (unread.clone(), unread.clone());
    let thread = |name: &str| std::thread::Builder::new().name(name.into());
    thread("rpc-read").spawn(move || read(input, &requests, &reader))?;
    thread("rpc-write").spawn(move || {
        let _ = write(output, &queued, &writer);
        done.send(())
    })?;
    Ok(Transport { incoming, outbox: Outbox { lines, unread }, written })
}

fn read(input: File, requests: &mpsc::Sender<Incoming>, unread: &Unread) -> io::Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    loop {
        drop(unread.1.wait_while(lock(&unread.0), |bytes| *bytes > LIMITS.unread_bytes));
        let mut line = Vec::new();
        let incoming =
            match (&mut input).take(LIMITS.message as u64 + 1).read_until(b'\n', &mut line)? {
                0 => return Ok(()),
                length if length > LIMITS.message && !line.ends_with(b"\n") => {
                    input.skip_until(b'\n').map(|_| Incoming::TooLong)?
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => Incoming::Line(line),
            };
        if requests.blocking_send(incoming).is_err() {
            return Ok(());
        }
    }
}

fn write(
    mut output: File,
    queued: &blocking::Receiver<Option<String>>,
    unread: &Unread,
) -> io::Result<()> {
    while let Ok(Some(line)) = queued.recv() {
        output.write_all(line.as_bytes())?;
        *lock(&unread.0) -= line.len();
        unread.1.notify_one();
    }
    Ok(())
}
