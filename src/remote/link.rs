//! Many streams over one session, each with its own back-pressure.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
pub use yamux::Mode;

use super::protocol::StreamRequest;
use crate::base::{Error, ErrorKind, Result};

const MAX_MESSAGE: u32 = 8 << 20;
pub const MAX_STREAMS: usize = 512;
/// The most that the other host can make this one buffer. It is yamux's minimum, one window a
/// stream.
const MAX_BUFFERED: usize = MAX_STREAMS * (256 << 10);

pub type Stream = Compat<yamux::Stream>;

/// A handle on the multiplexed session, which ends when the last clone is dropped.
#[derive(Clone)]
pub struct Link {
    wishes: mpsc::Sender<oneshot::Sender<Stream>>,
    epochs: watch::Receiver<Option<u32>>,
}

impl Link {
    /// Starts the link. Also returns the streams that the other host opens.
    pub fn over(
        session: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mode: Mode,
        epochs: watch::Receiver<Option<u32>>,
    ) -> (Self, mpsc::Receiver<Stream>) {
        let mut config = yamux::Config::default();
        config
            .set_max_num_streams(MAX_STREAMS)
            .set_max_connection_receive_window(Some(MAX_BUFFERED));
        let mut connection = yamux::Connection::new(session.compat(), config, mode);
        let (link, mut wishes) = mpsc::channel::<oneshot::Sender<Stream>>(16);
        let (arrive, arrivals) = mpsc::channel(MAX_STREAMS);
        let mut wish = None;
        tokio::spawn(poll_fn(move |cx| {
            loop {
                if wish.is_none() {
                    match wishes.poll_recv(cx) {
                        Poll::Ready(None) => return Poll::Ready(()),
                        Poll::Ready(next) => wish = next,
                        Poll::Pending => {}
                    }
                }
                if wish.is_some()
                    && let Poll::Ready(opened) = connection.poll_new_outbound(cx)
                {
                    wish.take().zip(opened.ok()).map(|(wish, stream)| wish.send(stream.compat()));
                    continue;
                }
                match std::task::ready!(connection.poll_next_inbound(cx)) {
                    Some(Ok(stream)) => drop(arrive.try_send(stream.compat())),
                    _ => return Poll::Ready(()),
                }
            }
        }));
        (Self { wishes: link, epochs }, arrivals)
    }

    /// The number of the carrier that is in use. `None` while the link is down.
    pub fn epoch(&self) -> Option<u32> {
        *self.epochs.borrow()
    }

    /// Resolves once the carrier `epoch` is no longer in use.
    pub fn broken_since(&self, epoch: u32) -> impl Future<Output = ()> + use<> {
        let mut epochs = self.epochs.clone();
        async move { drop(epochs.wait_for(|now| *now != Some(epoch)).await) }
    }

    /// Gives `work` until the link has been up for `limit` without a break. How long a break may
    /// last is the session's to decide.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut epochs = self.epochs.clone();
        let expiry = async {
            while epochs.wait_for(Option::is_some).await.is_ok()
                && matches!(tokio::time::timeout(limit, epochs.changed()).await, Ok(Ok(())))
            {
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = expiry => None,
        }
    }

    pub async fn open(&self, ask: &StreamRequest) -> Result<Stream> {
        let (wish, opened) = oneshot::channel();
        self.wishes.send(wish).await.map_err(|_| lost())?;
        let mut stream = opened.await.map_err(|_| lost())?;
        send(&mut stream, ask).await?;
        Ok(stream)
    }

    /// Opens a stream with a request. Returns the first answer, and the stream for what follows.
    pub async fn ask<T: DeserializeOwned>(&self, ask: &StreamRequest) -> Result<(T, Stream)> {
        let mut stream = self.open(ask).await?;
        Ok((answer(&mut stream).await?, stream))
    }
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(message)
        .map_err(|cause| Error::new("cannot encode a message").because(cause))?;
    to.write_all(&[&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat())
        .await
        .map_err(|_| lost())
}

/// Reads one message and no byte past it, since raw data may follow on the same stream.
pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let garbled = |cause: String| {
        Error::new("the other host sent what immure does not understand").because(cause)
    };
    let length = from.read_u32().await.map_err(|_| lost())?;
    if length > MAX_MESSAGE {
        return Err(garbled(format!("a message is over {MAX_MESSAGE} bytes")));
    }
    let mut bytes = Vec::new();
    match from.take(length.into()).read_to_end(&mut bytes).await {
        Ok(read) if read == length as usize => {
            serde_json::from_slice(&bytes).map_err(|cause| garbled(cause.to_string()))
        }
        _ => Err(lost()),
    }
}

pub async fn answer<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    receive::<Result<T>>(from).await?
}

pub fn lost() -> Error {
    ErrorKind::Unreachable.error("the link to the other host was lost")
}

pub fn failed(cause: io::Error) -> Error {
    ErrorKind::Unreachable.error("cannot use the link to the other host").because(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_that_is_huge_cut_short_or_garbled_is_an_error() {
        for (bytes, says) in [
            (&b"\xff\xff\xff\xff"[..], "is over"),
            (b"\0\0\0\x09{}", "was lost"),
            (b"\0\0\0\x02{]", "not understand"),
        ] {
            let error = receive::<StreamRequest>(&mut &*bytes).await.err().unwrap();
            assert!(error.to_string().contains(says), "{error}");
        }
    }
}
