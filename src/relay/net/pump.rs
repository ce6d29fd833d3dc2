//! Carries bytes both ways between a worker and an upstream, in bounded memory.

use std::io;
use std::io::ErrorKind::ConnectionReset;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::stream::Stream;
use crate::base::Result;
use crate::relay::redact::Redactor;

const SMALL: usize = 16 << 10;
const LARGE: usize = 256 << 10;

/// Busy connections borrow a large buffer, and give it back after a second of silence.
static LARGE_BUFFERS: Semaphore = Semaphore::const_new(8);

/// How long one direction may be silent once the other has ended.
const HALF_OPEN: Duration = Duration::from_secs(300);

/// Why a pump ended early. To its caller, a read is from the upstream and a write is to the worker.
pub enum Fault<E> {
    Read(io::Error),
    Write(io::Error),
    /// The caller's `spend` refused.
    Cut(E),
    /// A filter refused what the worker sent, for this reason.
    Refused(String),
}

/// Sees the bytes of one direction before they are passed on.
pub trait Filter {
    /// Whether it would pass every further chunk as it is.
    fn is_idle(&self) -> bool;
    /// Takes a chunk, and gives what may be sent now.
    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String>;
    /// What is still to be sent when the stream has ended.
    fn rest(&mut self) -> Bytes;
}

/// Passes everything as it is.
impl Filter for () {
    fn is_idle(&self) -> bool {
        true
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        Ok(chunk)
    }

    fn rest(&mut self) -> Bytes {
        Bytes::new()
    }
}

impl<F: Filter> Filter for Option<F> {
    fn is_idle(&self) -> bool {
        self.as_ref().is_none_or(F::is_idle)
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        match self {
            Some(filter) => filter.filter(chunk),
            None => Ok(chunk),
        }
    }

    fn rest(&mut self) -> Bytes {
        self.as_mut().map(F::rest).unwrap_or_default()
    }
}

/// A filter whose output is redacted.
impl<F: Filter> Filter for (F, Redactor) {
    fn is_idle(&self) -> bool {
        self.0.is_idle() && self.1.is_empty()
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        Ok(self.1.pass(self.0.filter(chunk)?))
    }

    fn rest(&mut self) -> Bytes {
        [self.1.pass(self.0.rest()), self.1.finish()].concat().into()
    }
}

#[derive(Default)]
struct PumpState {
    moved: AtomicBool,
    /// Whether the latest chunk was a TLS close alert, which clients often do not wait to read.
    sent_close_alert: AtomicBool,
    /// Whether a write saw a reset. The kernel reports one only once, so a later read sees a plain
    /// end.
    reset: AtomicBool,
}

/// Copies both ways until both sides have ended. `spend` must succeed before any bytes are passed
/// on.
pub async fn pump<E>(
    mut worker: Stream,
    mut upstream: Stream,
    spend: &impl Fn(Direction, usize) -> Result<(), E>,
    check: impl Filter,
    filter: impl Filter,
) -> Result<(), Fault<E>> {
    let (up_signs, down_signs) = (PumpState::default(), PumpState::default());
    let result = {
        let (from_worker, to_worker) = tokio::io::split(&mut worker);
        let (from_upstream, to_upstream) = tokio::io::split(&mut upstream);

        let mut up =
            pin!(carry(from_worker, to_upstream, spend, Direction::FromWorker, check, &up_signs));
        let mut down =
            pin!(carry(from_upstream, to_worker, spend, Direction::ToWorker, filter, &down_signs));
        tokio::select! {
            sent = &mut up => match sent {
                // An upstream that has stopped reading may still have a reply on its way.
                Err(Fault::Write(error)) => {
                    down_signs.reset.store(error.kind() == ConnectionReset, Relaxed);
                    while_moving(down, &down_signs).await
                }
                Ok(()) => while_moving(down, &down_signs).await,
                Err(Fault::Read(error)) => Err(Fault::Write(error)),
                cut => cut,
            },
            received = &mut down => match received {
                Ok(()) => match while_moving(up, &up_signs).await {
                    cut @ Err(Fault::Cut(_) | Fault::Refused(_)) => cut,
                    _ => Ok(()),
                },
                fault => fault,
            },
        }
    };
    match result {
        Ok(()) => {
            worker.end_orderly();
            drain(&mut upstream).await;
            Ok(())
        }
        cut @ Err(Fault::Cut(_) | Fault::Refused(_)) => cut,
        Err(_) if down_signs.sent_close_alert.load(Relaxed) => {
            worker.end_orderly();
            Ok(())
        }
        fault => fault,
    }
}

/// Waits until the kernel has sent everything. Until then a revocation must be able to discard it.
async fn drain(upstream: &mut Stream) {
    let naps = (0..).map(|n: u32| Duration::from_millis(1 << n.min(6)));
    let drained = async move {
        for nap in naps.take_while(move |_| !upstream.is_drained()) {
            tokio::time::sleep(nap).await;
        }
    };
    let _ = timeout(HALF_OPEN, drained).await;
}

async fn while_moving<E>(
    mut rest: impl Future<Output = Result<(), Fault<E>>> + Unpin,
    signs: &PumpState,
) -> Result<(), Fault<E>> {
    loop {
        signs.moved.store(false, Relaxed);
        match timeout(HALF_OPEN, &mut rest).await {
            Ok(result) => return result,
            Err(_) if signs.moved.load(Relaxed) => {}
            Err(_) => return Err(Fault::Read(io::ErrorKind::TimedOut.into())),
        }
    }
}

async fn carry<E>(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    spend: &impl Fn(Direction, usize) -> Result<(), E>,
    direction: Direction,
    mut filter: impl Filter,
    signs: &PumpState,
) -> Result<(), Fault<E>> {
    let mut buffer = Vec::with_capacity(SMALL);
    let mut loan: Option<SemaphorePermit<'_>> = None;
    loop {
        buffer.clear();
        let read = match loan {
            None => from.read_buf(&mut buffer).await,
            Some(_) => match timeout(Duration::from_secs(1), from.read_buf(&mut buffer)).await {
                Ok(read) => read,
                Err(_) => {
                    (buffer, loan) = (Vec::with_capacity(SMALL), None);
                    continue;
                }
            },
        };
        let length = read.map_err(Fault::Read)?;
        if length == 0 {
            if signs.reset.load(Relaxed) {
                return Err(Fault::Read(ConnectionReset.into()));
            }
            send(&mut to, &filter.rest()).await?;
            return to.shutdown().await.map_err(Fault::Write);
        }
        let filtered = (!filter.is_idle()).then(|| filter.filter(Bytes::copy_from_slice(&buffer)));
        let filtered = filtered.transpose().map_err(Fault::Refused)?;
        let passing = filtered.as_deref().unwrap_or(&buffer);
        spend(direction, passing.len()).map_err(Fault::Cut)?;
        signs.moved.store(true, Relaxed);
        signs.sent_close_alert.store(false, Relaxed);
        send(&mut to, passing).await?;
        // Record the TLS close alert only after writing it. A failed write means that earlier data
        // may be unread.
        signs.sent_close_alert.store(is_tls_alert(&buffer), Relaxed);
        if length == SMALL
            && loan.is_none()
            && let Ok(granted) = LARGE_BUFFERS.try_acquire()
        {
            (buffer, loan) = (Vec::with_capacity(LARGE), Some(granted));
        }
    }
}

async fn send<E>(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Fault<E>> {
    to.write_all(bytes).await.map_err(Fault::Write)?;
    to.flush().await.map_err(Fault::Write)
}

/// Whether `chunk` is one TLS alert record, or in TLS 1.3 has exactly the length of one.
fn is_tls_alert(chunk: &[u8]) -> bool {
    match chunk {
        [0x15, 3, _, 0, length, body @ ..] | [0x17, 3, 3, 0, length @ 19, body @ ..] => {
            body.len() == usize::from(*length)
        }
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    FromWorker,
    ToWorker,
}
