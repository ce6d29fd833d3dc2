//! Writes an attempt's events to `--events` and to standard error, without blocking the supervisor.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::base::lock;
use crate::base::text::escape;
use crate::record::evidence::Published;
use crate::record::{Event, EventKind, Lifecycle};
use crate::supervisor::events::MAX_BACKLOG;
use crate::supervisor::{EventListener, Sink};

const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(10);

/// A queue of lines for one stream. Its writer thread starts with the first line.
#[derive(Default)]
struct Outlet {
    sink: Option<Sink>,
    queue: Option<SyncSender<String>>,
    flushed: Option<Receiver<()>>,
}

impl Outlet {
    fn send(&mut self, line: impl FnOnce() -> Option<String>) {
        let Some(line) = (self.sink.is_some() || self.queue.is_some()).then(line).flatten() else {
            return;
        };
        if let Some(mut sink) = self.sink.take() {
            let (queue, lines) = mpsc::sync_channel::<String>(MAX_BACKLOG);
            let (done, flushed) = mpsc::channel();
            std::thread::spawn(move || {
                let _ = lines.iter().try_for_each(|line| sink.write_all(line.as_bytes()));
                drop(done);
            });
            (self.queue, self.flushed) = (Some(queue), Some(flushed));
        }
        if let Some(Err(TrySendError::Full(_))) =
            self.queue.as_ref().map(|queue| queue.try_send(line))
        {
            self.queue = None;
        }
    }
}

/// The outlets for `--events` and for notices, in that order.
#[derive(Clone)]
pub struct Reporter(Arc<Mutex<[Outlet; 2]>>);

impl Reporter {
    pub fn new(events: Option<OwnedFd>, quiet: bool) -> Self {
        let events = events.map(|fd| Box::new(File::from(fd)) as Sink);
        let notices = (!quiet).then(|| Box::new(io::stderr()) as Sink);
        Self(Arc::new(Mutex::new(
            [events, notices].map(|sink| Outlet { sink, ..Outlet::default() }),
        )))
    }

    fn outlets(&self) -> MutexGuard<'_, [Outlet; 2]> {
        lock(&self.0)
    }

    pub fn listener(&self) -> EventListener {
        let reporter = self.clone();
        Arc::new(move |event| {
            let [events, notices] = &mut *reporter.outlets();
            events.send(|| serde_json::to_string(&event).ok().map(|json| json + "\n"));
            notices.send(|| notice(&event));
        })
    }

    pub fn finish(self) {
        for Outlet { queue, flushed, .. } in std::mem::take(&mut *self.outlets()) {
            drop(queue);
            flushed.map(|flushed| flushed.recv_timeout(LAST_LINES_TIMEOUT));
        }
    }
}

fn notice(event: &Event) -> Option<String> {
    let text = match &event.what {
        EventKind::Relay(event) => event.notice()?,
        &EventKind::Lifecycle(Lifecycle::Published { port, inside }) => {
            Published { port, inside }.to_string()
        }
        EventKind::Lifecycle(Lifecycle::Waiting { reason }) => {
            reason.as_ref().map_or("the link is back".into(), escape)
        }
        EventKind::Lifecycle(_) => return None,
    };
    // The terminal may be in raw mode.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    Some(format!("immure: {}{end}", text.replace('\n', end)))
}
