//! The client's end of a link: it dials the server, and dials again when the carrier breaks.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Join};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster::Phase;
use super::link::{self, Link, Mode, Stream};
use super::protocol::{GREETING, Hello, VERSION};
use super::route::Route;
use super::session::{Break, Session};
use super::tool::last_words;
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, dirs};
use crate::record::Lifecycle;
use crate::sandbox::{Announce, ProcessRegistry, ProcessRole};

/// How much a login script may print before the greeting.
const MAX_PREAMBLE: u64 = 64 << 10;
/// How long a dial may take, unless ssh may be asking for a password.
const DIAL_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a tool gets to exit by itself, and so to say why.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIAL_PAUSE: Duration = Duration::from_secs(8);
/// How often a pod or a job that has just started is dialled.
const FIRST_DIALS: u32 = 3;

/// Who hears of the link's processes and of its breaks. The default is nobody.
#[derive(Clone, Default)]
pub struct Observers {
    pub registry: Arc<ProcessRegistry>,
    pub announce: Option<Announce>,
}

/// Why a link is over.
#[derive(Debug, Clone)]
pub struct Loss {
    pub error: Error,
    /// Whether the other side or its cluster still answers, so that a new link is worth a try.
    pub is_answering: bool,
}

pub struct Connection {
    pub link: Link,
    close: CancellationToken,
    loss: watch::Receiver<Option<Loss>>,
}

/// A running `ssh`, `kubectl` or `srun`, with the server at its other end.
struct Carrier {
    child: Child,
    pipes: Join<BufReader<ChildStdout>, ChildStdin>,
    stderr_tail: JoinHandle<Vec<u8>>,
}

impl Connection {
    /// Starts a session. Also returns the streams that the server opens.
    pub async fn open(
        route: Arc<Route>,
        observers: Observers,
    ) -> Result<(Self, mpsc::Receiver<Stream>)> {
        let mut dialer = Dialer {
            hello: Hello {
                id: route.id.clone(),
                session: dirs::random_hex(16),
                epoch: 0,
                received: 0,
                reconnect: Span(route.address.reconnect),
                is_held: route.scheduler().is_some(),
            },
            route,
            observers,
        };
        let carrier = dialer.first().await?;
        let ((session, stream), (epoch, epochs)) = (Session::new(), watch::channel(Some(0)));
        let (link, arrivals) = Link::over(stream, Mode::Client, epochs);
        let ((report, loss), close) = (watch::channel(None), CancellationToken::new());
        let closed = close.clone();
        tokio::spawn(async move {
            report.send_replace(Some(dialer.keep_up(session, carrier, epoch, &closed).await));
        });
        Ok((Self { link, close, loss }, arrivals))
    }

    /// Why the link is over, if it is.
    pub fn loss(&self) -> Option<Loss> {
        self.loss.borrow().clone()
    }

    /// Ends the session, and waits for its carrier to exit.
    pub async fn close(&self) {
        self.close.cancel();
        let _ = self.loss.clone().wait_for(Option::is_some).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close.cancel();
    }
}

struct Dialer {
    route: Arc<Route>,
    observers: Observers,
    hello: Hello,
}

impl Dialer {
    async fn first(&self) -> Result<Carrier> {
        let mut tries = if self.hello.is_held { FIRST_DIALS } else { 1 };
        loop {
            tries -= 1;
            let error = match self.dial().await {
                Ok((carrier, welcome)) => return welcome.map(|_| carrier),
                Err(error) => error,
            };
            if let Some(reason) = self.ended().await {
                return Err(error.because(reason).remedy("run it again"));
            } else if tries == 0 || error.kind() != ErrorKind::Unreachable {
                return Err(error);
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Carries the session, over as many carriers as that takes.
    async fn keep_up(
        &mut self,
        mut session: Session,
        mut carrier: Carrier,
        epoch: watch::Sender<Option<u32>>,
        close: &CancellationToken,
    ) -> Loss {
        let (name, mut peer_has) = (self.route.address.name.clone(), 0);
        let closed = Loss { error: link::lost(), is_answering: false };
        loop {
            let slow_to_close = async {
                close.cancelled().await;
                sleep(EXIT_TIMEOUT).await
            };
            let ended = tokio::select! {
                ended = session.carry(&mut carrier.pipes, peer_has, close) => ended,
                () = slow_to_close => Break::Silent,
            };
            epoch.send_replace(None);
            let said = carrier.end(ended != Break::Silent).await;
            let cause = match ended {
                _ if close.is_cancelled() => return closed,
                Break::Closed => return Loss { is_answering: true, ..closed },
                Break::Silent => "it has gone silent".into(),
                Break::Dropped if said.is_empty() => "it was closed".into(),
                Break::Dropped => said,
            };
            let grace = self.hello.reconnect;
            self.announce(Some(format!(
                "the link to {name} is down, and is tried for {grace}: {cause}"
            )));
            self.hello.received = session.received();
            let mut last = link::lost().because(cause);
            let redial = close.run_until_cancelled(timeout(grace.0, self.redial(&mut last)));
            (carrier, peer_has) = match redial.await {
                Some(Ok(Ok(dialled))) => dialled,
                Some(Ok(Err(error))) => return Loss { error, is_answering: true },
                Some(Err(_)) => return Loss { error: last, ..closed },
                None => return closed,
            };
            epoch.send_replace(Some(self.hello.epoch));
            self.announce(None);
        }
    }

    /// Dials until the session is taken up, or is known to be gone. `last` gets each failure.
    async fn redial(&mut self, last: &mut Error) -> Result<(Carrier, u64)> {
        let mut pause = Duration::from_millis(250);
        loop {
            self.hello.epoch += 1;
            match self.dial().await {
                Ok((carrier, Ok(peer_has))) => return Ok((carrier, peer_has)),
                Ok((carrier, Err(refusal))) => {
                    carrier.end(true).await;
                    return Err(link::lost().because(refusal.one_line()));
                }
                Err(error) => *last = link::lost().because(error.one_line()),
            }
            if let Some(reason) = self.ended().await {
                return Err(link::lost().because(reason));
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_REDIAL_PAUSE);
        }
    }

    /// The cluster's reason, if the pod or the job is over.
    async fn ended(&self) -> Option<String> {
        match self.route.status().await?.phase {
            Phase::Ending(reason) | Phase::Ended(reason) => Some(reason),
            _ => None,
        }
    }

    fn announce(&self, reason: Option<String>) {
        self.observers
            .announce
            .iter()
            .for_each(|announce| announce(Lifecycle::Waiting { reason: reason.clone() }));
    }

    /// Starts a carrier. The inner result is the server's answer: how many bytes it has received.
    async fn dial(&self) -> Result<(Carrier, Result<u64>)> {
        let name = &self.route.address.name;
        let may_prompt = self.hello.epoch == 0 && !self.hello.is_held;
        let mut child = self.route.enter(may_prompt).spawn().context("cannot start the link")?;
        let (Some(input), Some(output), Some(errors), Some(pid)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take(), child.id())
        else {
            return Err(Error::new("the link has no pipes"));
        };
        self.observers.registry.add(ProcessRole::Engine, pid as i32)?;
        let mut carrier = Carrier {
            child,
            pipes: tokio::io::join(BufReader::new(output), input),
            stderr_tail: tokio::spawn(crate::engine::launcher::tail(errors)),
        };
        let greet = async {
            expect_greeting(carrier.pipes.reader_mut(), name).await?;
            link::send(&mut carrier.pipes, &self.hello).await?;
            link::receive(&mut carrier.pipes).await
        };
        let allowed = if may_prompt { Duration::MAX } else { DIAL_TIMEOUT };
        let said = match timeout(allowed, greet).await {
            Ok(Ok(welcome)) => return Ok((carrier, welcome)),
            Ok(Err(error)) if error.kind() == ErrorKind::Unreachable => carrier.end(true).await,
            Ok(Err(error)) => return Err(error.within(format!("cannot open the link to {name}"))),
            Err(_) => format!("no answer in {} s", DIAL_TIMEOUT.as_secs()),
        };
        let remedy = match self.hello.is_held {
            true => format!("try a pod or a job with `immure doctor --remote {name}`"),
            false => format!("check that `ssh {name} immure --version` works"),
        };
        Err(ErrorKind::Unreachable
            .error(format!("cannot reach immure on {name}"))
            .because(said)
            .remedy(remedy))
    }
}

async fn expect_greeting(output: &mut BufReader<ChildStdout>, name: &str) -> Result<()> {
    let (mut output, mut line) = (output.take(MAX_PREAMBLE), Vec::new());
    while output.read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        match String::from_utf8_lossy(&line).split_once(GREETING).map(|(_, rest)| rest.trim()) {
            Some(VERSION) => return Ok(()),
            Some(other) => {
                return Err(ErrorKind::Unsupported
                    .error(format!("{name} has another version of immure"))
                    .because(format!("it has {other:.40}, and this is {VERSION}"))
                    .remedy("install the same version on both sides"));
            }
            None => {}
        }
        line.clear();
    }
    Err(link::lost())
}

impl Carrier {
    /// Ends the tool, and returns what it said. If it `may_exit`, it gets a moment for that first.
    async fn end(self, may_exit: bool) -> String {
        let Self { mut child, pipes, stderr_tail } = self;
        let (mut output, input) = pipes.into_inner();
        drop(input);
        let exit = async {
            let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
            child.wait().await
        };
        let patience = if may_exit { EXIT_TIMEOUT } else { Duration::ZERO };
        if timeout(patience, exit).await.is_err() {
            let _ = child.kill().await;
        }
        let said = timeout(Duration::from_millis(500), stderr_tail).await;
        last_words(&said.ok().and_then(Result::ok).unwrap_or_default())
    }
}
