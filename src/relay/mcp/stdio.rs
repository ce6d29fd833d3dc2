//! A session with a stdio server on the host, which the worker reaches as Streamable HTTP.

use std::sync::Mutex;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};
use tokio_util::sync::CancellationToken;

use super::message::Message;
use super::view::MAX_MESSAGE;
use crate::base::lock;
use crate::record::OperationOutcome;
use crate::relay::exec::{Keeper, Program};
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::redact::Redactor;

pub struct Session {
    input: mpsc::Sender<Bytes>,
    /// The worker's streams that are open, oldest first.
    readers: Mutex<Vec<Reader>>,
    pub redactor: Redactor,
    pub closed: CancellationToken,
    /// Why the server has ended, if it did so by itself.
    failure: Mutex<Option<Ending>>,
    /// When a stream was last opened.
    used: Mutex<Instant>,
}

struct Reader {
    /// The request whose response ends the stream. A stream without one takes only notifications.
    id: Option<Value>,
    progress_token: Option<Value>,
    messages: mpsc::Sender<Bytes>,
}

impl Session {
    /// Also returns the input, for [`Self::run`].
    pub fn new(program: &Program) -> (Self, mpsc::Receiver<Bytes>) {
        let ((input, lines), (readers, closed, failure)) = (mpsc::channel(1), Default::default());
        (
            Self {
                input,
                readers,
                redactor: program.redactor.clone(),
                closed,
                failure,
                used: Instant::now().into(),
            },
            lines,
        )
    }

    /// Opens a stream for the answers to `request`, or for what the server sends unasked.
    pub fn listen(&self, request: Option<&Message>) -> Result<mpsc::Receiver<Bytes>, Ending> {
        let (id, progress_token) = request
            .map(|request| (request.id.clone(), request.progress_token.clone()))
            .unwrap_or_default();
        let (mut readers, (messages, stream)) = (lock(&self.readers), mpsc::channel(2));
        readers.retain(|reader| !reader.messages.is_closed());
        *lock(&self.used) = Instant::now();
        if id.is_some() && readers.iter().any(|reader| reader.id == id) {
            return Err(Ending::failed("another request with this id is under way"));
        }
        if !self.closed.is_cancelled() {
            readers.push(Reader { id, progress_token, messages });
        }
        Ok(stream)
    }

    /// Waits until a line can be sent. Sending it is then one step, which no revocation can split.
    pub async fn reserve(&self) -> Result<mpsc::Permit<'_, Bytes>, Ending> {
        self.input.reserve().await.map_err(|_| self.failure())
    }

    pub fn failure(&self) -> Ending {
        lock(&self.failure).clone().unwrap_or_else(|| {
            Ending::new(OperationOutcome::Unknown, "the server's session has ended")
        })
    }

    /// Runs the server until it ends or the session is closed.
    pub async fn run(
        &self,
        operation: &Operation,
        program: &Program,
        args: &[String],
        lines: mpsc::Receiver<Bytes>,
    ) -> Result<(), Ending> {
        let started = Keeper::start_server(&operation.relay.config, program, args).await;
        let (keeper, socket) = started.map_err(|error| Ending::failed(error.one_line()))?;
        let mut slot = operation.keeper.lock().await;
        let ran = async { tokio::try_join!(slot.insert(keeper).run(), self.carry(socket, lines)) };
        operation.begin();
        let ended = tokio::select! {
            ran = ran => ran.map(|(output, ())| output),
            () = self.closed.cancelled() => return Ok(()),
            () = operation.relay.until(|state| state.closed) => return Ok(()),
        };
        let output = ended.inspect_err(|ending| *lock(&self.failure) = Some(ending.clone()))?;
        // Its last words may hold a secret, so they go to the user alone.
        let exited = format!("the server exited with status {}", output.status);
        *lock(&self.failure) = Some(Ending::new(
            OperationOutcome::Unknown,
            format!("{exited}; `immure receipts` shows your user why"),
        ));
        let errors = operation
            .counted(self.redactor.clone())
            .redact(&output.stderr)
            .unwrap_or(output.stderr);
        let tail = String::from_utf8_lossy(errors[errors.len().saturating_sub(300)..].trim_ascii());
        Err(Ending::new(OperationOutcome::Unacknowledged, format!("{exited}: {tail}")))
    }

    /// Ranks it for being ended to make room, lowest first. `None` while it has a request to answer.
    pub fn idleness(&self) -> Option<(bool, Instant)> {
        let mut readers = lock(&self.readers);
        readers.retain(|reader| !reader.messages.is_closed());
        readers
            .iter()
            .all(|reader| reader.id.is_none())
            .then(|| (!readers.is_empty(), *lock(&self.used)))
    }

    /// Ends every stream of the session.
    pub fn close(&self) {
        self.closed.cancel();
        lock(&self.readers).clear();
    }

    async fn carry(
        &self,
        mut socket: UnixStream,
        mut lines: mpsc::Receiver<Bytes>,
    ) -> Result<(), Ending> {
        let (mut output, mut input) = socket.split();
        let write = async {
            while let Some(line) = lines.recv().await
                && input.write_all(&[&line[..], b"\n"].concat()).await.is_ok()
            {}
            std::future::pending().await
        };
        let read = async {
            let (mut codec, mut buffer) = (
                AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_MESSAGE),
                BytesMut::new(),
            );
            while matches!(output.read_buf(&mut buffer).await, Ok(1..)) {
                let overlong = |_| {
                    Ending::new(
                        OperationOutcome::Unknown,
                        "a message of the server's is over 16 MiB",
                    )
                };
                while let Some(line) = codec.decode(&mut buffer).map_err(overlong)? {
                    if let Some(reader) = self.route(&line) {
                        let _ = reader.send(line).await;
                    }
                }
                buffer.reserve(8 << 10);
            }
            Ok(())
        };
        tokio::select! { read = read => read, never = write => never }
    }

    /// The stream for a message of the server's. A response ends its stream.
    fn route(&self, line: &[u8]) -> Option<mpsc::Sender<Bytes>> {
        let message: Value = serde_json::from_slice(line).ok()?;
        let mut readers = lock(&self.readers);
        readers.retain(|reader| !reader.messages.is_closed());
        if message.get("method").is_none() {
            let at = readers.iter().position(|reader| {
                reader.id.is_some() && reader.id.as_ref() == message.get("id")
            })?;
            return Some(readers.remove(at).messages);
        }
        let (token, subscription) = (
            message.pointer("/params/progressToken"),
            message.pointer("/params/_meta/io.modelcontextprotocol~1subscriptionId"),
        );
        let is_its_own = |reader: &Reader| {
            (token.is_some() && reader.progress_token.as_ref() == token)
                || (subscription.is_some() && reader.id.as_ref() == subscription)
        };
        // Stdio does not say which request the rest belongs to, so it goes to the newest.
        readers
            .iter()
            .max_by_key(|reader| (is_its_own(reader), reader.id.is_some()))
            .map(|reader| reader.messages.clone())
    }
}
