//! The worker's input and output, and the attempt's events, over channels that any executor can poll.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{self, Receiver, Sender};

use super::records::Event;
use crate::base::{ErrorKind, Result, sync};
use crate::supervisor::events::MAX_BACKLOG;
use crate::supervisor::{EventListener, Sink};

/// How many chunks may be on their way before the sender waits.
const CHUNKS_IN_FLIGHT: usize = 4;
const MAX_CHUNK: usize = 64 << 10;

/// Bytes that the worker printed. They are hostile: escape them before they reach a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chunk {
    /// From standard output.
    Stdout(Vec<u8>),
    /// From standard error.
    Stderr(Vec<u8>),
}

impl Chunk {
    /// The bytes, whichever stream they came from.
    pub fn bytes(&self) -> &[u8] {
        let (Self::Stdout(bytes) | Self::Stderr(bytes)) = self;
        bytes
    }
}

/// The output of the worker or of a command, as it comes. From [`Run::output`](crate::Run::output)
/// or [`Exec::output`](crate::Exec::output).
///
/// A reader that falls behind holds up that process, and nothing else. Once this is dropped, the
/// worker's output goes only to the logs, and a command's nowhere.
#[derive(Debug)]
pub struct Output(Receiver<Chunk>);

impl Output {
    pub(super) fn open() -> (Sender<Chunk>, Self) {
        let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
        (sender, Self(receiver))
    }

    /// `None` once both streams have ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Chunk> {
        self.0.recv().await
    }
}

/// Stores one end of a channel, and gives the other.
pub(super) fn keep<Ours, Theirs>(
    place: &mut Option<Ours>,
    (ours, theirs): (Ours, Theirs),
) -> Theirs {
    *place = Some(ours);
    theirs
}

pub(super) fn sinks(output: Option<Sender<Chunk>>) -> [Option<Sink>; 2] {
    [Chunk::Stdout, Chunk::Stderr].map(|wrap| Some(Box::new(Chunks(output.clone()?, wrap)) as Sink))
}

struct Chunks(Sender<Chunk>, fn(Vec<u8>) -> Chunk);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.blocking_send(self.1(bytes.into()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The standard input of the worker or of a command, which ends when this is dropped. From
/// [`Run::input`](crate::Run::input) or [`Exec::input`](crate::Exec::input).
#[derive(Debug)]
pub struct Input(Sender<Vec<u8>>);

impl Input {
    pub(super) fn open() -> (Receiver<Vec<u8>>, Self) {
        let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
        (receiver, Self(sender))
    }

    /// Queues `bytes`, and waits while the worker is behind. Fails once the worker is known to take
    /// no more.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        for chunk in bytes.as_ref().chunks(MAX_CHUNK) {
            let sent = self.0.send(chunk.into()).await;
            sent.map_err(|_| ErrorKind::WrongState.error("the worker takes no more input"))?;
        }
        Ok(())
    }
}

/// An attempt's events, in order. From [`Run::events`](crate::Run::events).
///
/// They never hold up the attempt. For a reader that falls 8,192 behind they end early, without
/// [`Event::Ended`]; [`Attempt::receipts`](crate::Attempt::receipts) is always whole.
#[derive(Debug)]
pub struct Events(Receiver<Event>);

impl Events {
    pub(super) fn open() -> (Sender<Event>, Self) {
        let (sender, receiver) = mpsc::channel(MAX_BACKLOG);
        (sender, Self(receiver))
    }

    /// `None` after the last one. Safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }
}

pub(super) fn listener(events: Option<Sender<Event>>) -> EventListener {
    let events = Mutex::new(events);
    Arc::new(move |event| {
        let event = Event::of(event.what);
        let is_last = matches!(event, Event::Ended(_));
        let mut events = sync::lock(&events);
        events.take_if(|events| events.try_send(event).is_err() || is_last);
    })
}
