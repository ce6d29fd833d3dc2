//! An attempt's events, to `--events` and as notices, without ever blocking the supervisor.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::attempt::Sink;
use crate::attempt::events::{Event, Happening, LONGEST_BACKLOG, Lifecycle, Listener};
use crate::sync::lock;

const LAST_LINES_PATIENCE: Duration = Duration::from_secs(10);

/// Lines on their way out, through a thread that starts with the first of them.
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
            let (queue, lines) = mpsc::sync_channel::<String>(LONGEST_BACKLOG);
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

/// The events, then the notices.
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

    pub fn listener(&self) -> Listener {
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
            flushed.map(|flushed| flushed.recv_timeout(LAST_LINES_PATIENCE));
        }
    }
}

fn notice(event: &Event) -> Option<String> {
    let text = match &event.what {
        Happening::Relay(event) => event.notice()?,
        Happening::Lifecycle(Lifecycle::Published { port }) => {
            format!("port {port} is on 127.0.0.1:{port}")
        }
        Happening::Lifecycle(_) => return None,
    };
    // The terminal may be in raw mode.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    Some(format!("immure: {}{end}", text.replace('\n', end)))
}
