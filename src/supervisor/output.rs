//! Carrying one of the worker's output streams to its log, its caller and whoever attaches.
//!
//! Each stream has a thread, because a caller's descriptor can only be written blocking, and a
//! slow reader must hold up the worker and never the supervisor.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::sync::oneshot;

use crate::base::lock;
use crate::store::logs::Log;

/// A viewer that reads nothing for this long is dropped.
const VIEWER_TIMEOUT: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

pub type Sink = Box<dyn Write + Send>;

/// The pipes of those who have attached.
#[derive(Default)]
pub struct Viewers {
    arrived: Mutex<Vec<OwnedFd>>,
}

impl Viewers {
    pub fn add(&self, pipe: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let mut arrived = lock(&self.arrived);
        // A silent stream never takes its viewers, so disconnected ones would pile up.
        arrived.retain(has_reader);
        arrived.push(pipe);
        Ok(())
    }

    fn take(&self) -> Vec<OwnedFd> {
        std::mem::take(&mut lock(&self.arrived))
    }
}

/// Starts the thread for one stream. The receiver resolves once all of it has been passed on.
pub fn carry(
    mut from: PipeReader,
    mut log: Log,
    mut sink: Option<Sink>,
    viewers: Arc<Viewers>,
) -> oneshot::Receiver<()> {
    let (ended, end) = oneshot::channel::<()>();
    let carry = move || {
        let (mut chunk, mut watching) = (vec![0; 64 << 10], Vec::new());
        while let Ok(read @ 1..) = retry(|| from.read(&mut chunk)) {
            log.keep(&chunk[..read]);
            watching.extend(viewers.take());
            watching.retain(|viewer| show(viewer, &chunk[..read]));
            // If the caller stops reading, the pipe closes and the worker gets EPIPE.
            if sink.as_mut().is_some_and(|sink| sink.write_all(&chunk[..read]).is_err()) {
                break;
            }
        }
        drop((from, sink, watching, viewers.take(), ended));
    };
    // Without a thread the pipe closes, which is the most that can be done for the worker.
    let _ = std::thread::Builder::new().spawn(carry);
    end
}

fn has_reader(viewer: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(viewer, PollFlags::empty())], Some(&Timespec::default())) != Ok(1)
}

fn retry(mut read: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn show(viewer: &OwnedFd, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        match rustix::io::write(viewer, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN)
                if poll(&mut [PollFd::new(viewer, PollFlags::OUT)], Some(&VIEWER_TIMEOUT))
                    != Ok(0) => {}
            Err(_) => return false,
        }
    }
    true
}
