//! Carries bytes both ways between a worker and an upstream, in bounded memory.

use std::io::{self, ErrorKind::ConnectionReset};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Stream;
use crate::relay::mask::Mask;
use crate::relay::operation::{Direction, Meter};
use crate::relay::receipts::{Ending, Outcome};

const SMALL: usize = 16 << 10;
const LARGE: usize = 256 << 10;

/// Busy connections borrow a large buffer, and give it back after a second of silence.
static LARGE_BUFFERS: Semaphore = Semaphore::const_new(8);

/// How long one direction may be silent once the other has ended.
const HALF_OPEN: Duration = Duration::from_secs(300);

enum Fault {
    Read(io::Error),
    Write(io::Error),
    Cut(Ending),
}

#[derive(Default)]
struct Signs {
    moved: AtomicBool,
    /// Whether the latest chunk was a TLS goodbye, which clients do not stay to read.
    farewell: AtomicBool,
    /// The kernel reports a reset once. If a write took the report, a read sees a plain end.
    reset: AtomicBool,
}

pub async fn pump(
    mut worker: Stream,
    mut upstream: Stream,
    meter: &Meter,
    mask: Mask,
) -> Result<(), Ending> {
    let (up_signs, down_signs) = (Signs::default(), Signs::default());
    let result = {
        let (from_worker, to_worker) = tokio::io::split(&mut worker);
        let (from_upstream, to_upstream) = tokio::io::split(&mut upstream);
        let clear = Mask::default();
        let mut up =
            pin!(carry(from_worker, to_upstream, meter, Direction::FromWorker, clear, &up_signs));
        let mut down =
            pin!(carry(from_upstream, to_worker, meter, Direction::ToWorker, mask, &down_signs));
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
                    cut @ Err(Fault::Cut(_)) => cut,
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
        Err(Fault::Cut(ending)) => Err(ending),
        Err(_) if down_signs.farewell.load(Relaxed) => {
            worker.end_orderly();
            Ok(())
        }
        Err(Fault::Write(_)) => {
            Err(Ending::new(Outcome::Unacknowledged, "the worker dropped its connection"))
        }
        Err(Fault::Read(error)) => {
            Err(Ending::new(Outcome::Unknown, format!("the upstream broke off: {error}")))
        }
    }
}

/// Bytes that the kernel has yet to send are still the operation's, and a cut must discard them.
async fn drain(upstream: &mut Stream) {
    let naps = (0..).map(|n: u32| Duration::from_millis(1 << n.min(6)));
    let drained = async move {
        for nap in naps.take_while(move |_| !upstream.is_drained()) {
            tokio::time::sleep(nap).await;
        }
    };
    let _ = timeout(HALF_OPEN, drained).await;
}

async fn while_moving(
    mut rest: impl Future<Output = Result<(), Fault>> + Unpin,
    signs: &Signs,
) -> Result<(), Fault> {
    loop {
        signs.moved.store(false, Relaxed);
        match timeout(HALF_OPEN, &mut rest).await {
            Ok(result) => return result,
            Err(_) if signs.moved.load(Relaxed) => {}
            Err(_) => return Err(Fault::Read(io::ErrorKind::TimedOut.into())),
        }
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    meter: &Meter,
    direction: Direction,
    mut mask: Mask,
    signs: &Signs,
) -> Result<(), Fault> {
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
            send(&mut to, &mask.finish()).await?;
            return to.shutdown().await.map_err(Fault::Write);
        }
        meter.spend(direction, length).map_err(Fault::Cut)?;
        signs.moved.store(true, Relaxed);
        signs.farewell.store(false, Relaxed);
        if mask.is_empty() {
            send(&mut to, &buffer).await?;
        } else {
            send(&mut to, &mask.pass(Bytes::copy_from_slice(&buffer))).await?;
        }
        // Only now: a goodbye that cannot be written shows that what came before it was not read.
        signs.farewell.store(is_tls_alert(&buffer), Relaxed);
        if length == SMALL
            && loan.is_none()
            && let Ok(granted) = LARGE_BUFFERS.try_acquire()
        {
            (buffer, loan) = (Vec::with_capacity(LARGE), Some(granted));
        }
    }
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Fault> {
    to.write_all(bytes).await.map_err(Fault::Write)?;
    to.flush().await.map_err(Fault::Write)
}

/// One whole record that is an alert, or in TLS 1.3 has exactly an alert's length.
fn is_tls_alert(chunk: &[u8]) -> bool {
    match chunk {
        [0x15, 3, _, 0, length, body @ ..] | [0x17, 3, 3, 0, length @ 19, body @ ..] => {
            body.len() == usize::from(*length)
        }
        _ => false,
    }
}
