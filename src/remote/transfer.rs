//! Pipes, trees and connections, over streams of the link.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;

use super::link::{self, Link, Stream};
use super::protocol::StreamRequest;
use crate::base::dirs::pipe;
use crate::base::{Result, ResultExt as _, Size};
use crate::relay::{Bridged, Echo};
use crate::workspace;

const CHUNK: usize = 32 << 10;
/// How long a transfer may stall. A host can stall while its session still answers.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

/// Copies a pipe to a stream until it ends. Once `enough` resolves, only what it holds then is
/// copied.
pub async fn from_pipe(
    pipe: OwnedFd,
    to: &mut Stream,
    enough: impl Future<Output = ()>,
) -> io::Result<()> {
    let (mut pipe, mut chunk) = (Receiver::from_owned_fd(pipe)?, vec![0; CHUNK]);
    let mut enough = std::pin::pin!(enough);
    loop {
        tokio::select! {
            read = pipe.read(&mut chunk) => match read? {
                0 => break,
                read => to.write_all(&chunk[..read]).await?,
            },
            () = &mut enough => {
                let held = rustix::io::ioctl_fionread(&pipe)?;
                tokio::io::copy(&mut pipe.take(held), to).await?;
                break;
            }
        }
    }
    to.shutdown().await
}

pub async fn to_pipe(from: &mut Stream, pipe: OwnedFd) -> io::Result<()> {
    tokio::io::copy(from, &mut Sender::from_owned_fd(pipe)?).await.map(drop)
}

pub async fn send_tree(root: PathBuf, to: &mut Stream) -> Result<()> {
    let (reader, writer) = pipe()?;
    let packing = spawn_blocking(move || {
        workspace::send_tree(&root, &mut BufWriter::with_capacity(CHUNK, writer))
    });
    let sent = from_pipe(reader.into(), to, std::future::pending()).await.map_err(link::failed);
    sent.and(packing.await.context("cannot pack a tree")?)
}

/// Receives a tree, and replaces `root` only if it arrived whole.
pub async fn receive_tree(
    link: &Link,
    from: &mut (impl AsyncRead + Unpin),
    root: PathBuf,
    limit: Size,
) -> Result<()> {
    let (reader, writer) = pipe()?;
    let unpacking = spawn_blocking(move || {
        workspace::receive_tree(&mut BufReader::with_capacity(CHUNK, reader), &root, limit)
    });
    // A stream that fails shows as a tree that is cut short.
    let mut unpacker = Sender::from_owned_fd(writer.into()).context("cannot use a pipe")?;
    let mut chunk = vec![0; CHUNK];
    while let Some(Ok(read @ 1..)) = link.within(SILENCE_TIMEOUT, from.read(&mut chunk)).await
        && unpacker.write_all(&chunk[..read]).await.is_ok()
    {}
    drop(unpacker);
    unpacking.await.context("cannot unpack a tree")?
}

pub async fn send_file(mut file: &File, to: &mut Stream) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    while let read @ 1.. = file.read(&mut chunk)? {
        to.write_all(&chunk[..read]).await?;
    }
    to.flush().await
}

/// Writes the rest of a stream to `file`, up to `limit`.
pub async fn receive_file(
    link: &Link,
    from: &mut Stream,
    mut file: &File,
    limit: Size,
) -> io::Result<()> {
    let (mut from, mut chunk) = (from.take(limit.0), vec![0; CHUNK]);
    loop {
        match link
            .within(SILENCE_TIMEOUT, from.read(&mut chunk))
            .await
            .ok_or(io::ErrorKind::TimedOut)??
        {
            0 => return Ok(()),
            read => file.write_all(&chunk[..read])?,
        }
    }
}

/// The most that may be received into `dir`: a tree must not fill the disk.
pub fn room_in(dir: &std::path::Path) -> Size {
    Size(rustix::fs::statvfs(dir).map_or(0, |disk| disk.f_bavail * disk.f_frsize / 10 * 9))
}

/// Carries a connection on the server. Bytes come to the worker in chunks, and an empty one is the
/// orderly end. So a cancellation reaches the worker as a reset, as does a link that is `broken`.
pub async fn join(
    stream: Stream,
    mut worker: Box<dyn Bridged>,
    broken: impl Future<Output = ()>,
    _permit: OwnedSemaphorePermit,
) {
    let (mut from_link, mut to_link) = tokio::io::split(stream);
    let (mut from_worker, mut to_worker) = tokio::io::split(&mut worker);
    let outward = async {
        let _ = tokio::io::copy(&mut from_worker, &mut to_link).await;
        let _ = to_link.shutdown().await;
        Ok(())
    };
    let inward = async {
        let mut chunk = vec![0; usize::from(u16::MAX)];
        while let length @ 1.. = usize::from(from_link.read_u16().await?) {
            from_link.read_exact(&mut chunk[..length]).await?;
            to_worker.write_all(&chunk[..length]).await?;
        }
        to_worker.shutdown().await
    };
    let is_whole = tokio::select! {
        biased;
        () = broken => false,
        carried = async { tokio::try_join!(outward, inward) } => carried.is_ok(),
    };
    if !is_whole {
        worker.abort();
    }
}

/// The client's end of a carried connection.
pub struct Connection {
    end: Option<DuplexStream>,
    aborted: Arc<AtomicBool>,
    echo: Echo,
    destination: Option<SocketAddr>,
}

pub async fn echo(link: &Link) -> Result<Echo> {
    let (mut stream, (echo, callers)) = (link.open(&StreamRequest::Echo).await?, Echo::new());
    let round_trip =
        async move || stream.write_u8(0).await.is_ok() && stream.read_u8().await.is_ok();
    tokio::spawn(callers.serve(round_trip));
    Ok(echo)
}

/// Makes the client's end. It fails once the link is `broken`, so that nothing which the worker sent
/// meanwhile takes effect when the link is back.
pub fn connection(
    stream: Stream,
    echo: Echo,
    destination: Option<SocketAddr>,
    broken: impl Future<Output = ()> + Send + 'static,
) -> Box<dyn Bridged> {
    let ((end, pumped), aborted) = (tokio::io::duplex(2 * CHUNK), Arc::new(AtomicBool::new(false)));
    let connection = Connection { end: Some(end), aborted: aborted.clone(), echo, destination };
    tokio::spawn(async move {
        let ((mut from_link, mut to_link), (mut from_us, mut to_us)) =
            (tokio::io::split(stream), tokio::io::split(pumped));
        let outward = async {
            let _ = tokio::io::copy(&mut from_link, &mut to_us).await;
            to_us.shutdown().await
        };
        let inward = async {
            let mut chunk = vec![0; 2 + CHUNK];
            loop {
                let length = from_us.read(&mut chunk[2..]).await?;
                if aborted.load(Ordering::Relaxed) {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                chunk[..2].copy_from_slice(&(length as u16).to_be_bytes());
                to_link.write_all(&chunk[..2 + length]).await?;
                if length == 0 {
                    return to_link.flush().await;
                }
            }
        };
        tokio::select! {
            biased;
            () = broken => aborted.store(true, Ordering::Relaxed),
            _ = async { tokio::try_join!(outward, inward) } => {}
        }
    });
    Box::new(connection)
}

impl Connection {
    fn on_end<T>(
        &mut self,
        act: impl FnOnce(Pin<&mut DuplexStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match self.end.as_mut().filter(|_| !self.aborted.load(Ordering::Relaxed)) {
            Some(end) => act(Pin::new(end)),
            None => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    }
}

impl Bridged for Connection {
    fn abort(&mut self) {
        self.aborted.store(true, Ordering::Relaxed);
        self.end = None;
    }

    fn destination(&self) -> Option<SocketAddr> {
        self.destination
    }

    fn echo(&self) -> Option<Echo> {
        Some(self.echo.clone())
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.on_end(|end| end.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.on_end(|end| end.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.on_end(|end| end.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.on_end(|end| end.poll_shutdown(cx))
    }
}
