//! The server's end of a link, in two processes.
//!
//! The holder supervises the attempt, and outlives any one carrier. It is the main process of a pod
//! or a job, and on a host it is started on demand. Each carrier runs a front, `immure serve`, which
//! only joins its standard streams to the holder's socket.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::link::{self, Link, Mode};
use super::protocol::{COMMAND, GREETING, Hello, VERSION};
use super::session::{Break, HEARTBEAT, NOTICE_TIMEOUT, Session};
use super::{hosting, server};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, runtime};
use crate::sandbox::Stopper;
use crate::store::Store;

/// How long a front waits for its holder, and a holder for the end of the one before.
const START_TIMEOUT: Duration = Duration::from_secs(40);
const START_POLL: Duration = Duration::from_millis(5);
/// How long a new holder waits for its first client, at least.
const FIRST_CLIENT_TIMEOUT: Duration = Duration::from_mins(2);

/// The holder's socket. An abstract name needs no file, which a shared home or a crash would
/// spoil. It has no mode either, so both ends check the other's uid.
fn address(id: &str) -> Result<SocketAddr> {
    hosting::check_id(id)?;
    let name = format!("immure-link-{}-{id}", rustix::process::geteuid().as_raw());
    SocketAddr::from_abstract_name(name).context("cannot name the link's socket")
}

fn is_mine(socket: &UnixStream) -> bool {
    socket.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

/// Runs a front, until either side has closed.
pub async fn front(context: &Context) -> Result<()> {
    Store::open(context)?;
    let mut stdout = io::stdout();
    writeln!(stdout, "{GREETING}{VERSION}").and_then(|()| stdout.flush()).map_err(link::failed)?;
    // These may be pipes, sockets or terminals, and tokio's pipes serve for all.
    let take = |fd: BorrowedFd| {
        rustix::io::ioctl_fionbio(fd, true)?;
        fd.try_clone_to_owned()
    };
    let mut input = take(io::stdin().as_fd())
        .and_then(Receiver::from_owned_fd_unchecked)
        .map_err(link::failed)?;
    let mut output =
        take(stdout.as_fd()).and_then(Sender::from_owned_fd_unchecked).map_err(link::failed)?;
    let Ok(hello) = link::receive::<Hello>(&mut input).await else { return Ok(()) };
    let mut socket = reach_holder(&hello).await?;
    link::send(&mut socket, &hello).await?;
    let (mut from_holder, mut to_holder) = socket.split();
    tokio::select! {
        _ = tokio::io::copy(&mut input, &mut to_holder) => Ok(()),
        _ = tokio::io::copy(&mut from_holder, &mut output) => Ok(()),
    }
}

async fn reach_holder(hello: &Hello) -> Result<UnixStream> {
    let (address, began, mut started) = (address(&hello.id)?, Instant::now(), None);
    while began.elapsed() < START_TIMEOUT {
        if let Ok(socket) = net::UnixStream::connect_addr(&address) {
            let socket = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket));
            return Some(socket.map_err(link::failed)?)
                .filter(is_mine)
                .ok_or_else(|| ErrorKind::Denied.error("another user holds the link's socket"));
        }
        if !hello.is_held && started.is_none() {
            let mut holder = Command::new("/proc/self/exe");
            holder.arg0("immure").args([COMMAND, "--hold", &hello.id]).current_dir("/");
            holder.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            started = Some(holder.spawn().context("cannot start the server")?);
        }
        sleep(START_POLL).await;
    }
    Err(Error::new("the attempt's server did not start"))
}

/// A new session, for the server.
type Offer = (DuplexStream, watch::Receiver<Option<u32>>);

/// Runs the holder of the attempt `id`. When its client is lost, it waits `keep` for another to
/// fetch the work. `signals` ends it sooner.
pub async fn hold(id: &str, keep: Duration, signals: Stopper, context: &Context) -> Result<()> {
    let (store, address, began) = (Store::open(context)?, address(id)?, Instant::now());
    let _ = rustix::process::setsid();
    let listener = loop {
        match net::UnixListener::bind_addr(&address) {
            Err(_) if began.elapsed() < START_TIMEOUT => sleep(START_POLL).await,
            bound => break bound.context("cannot listen for the link")?,
        }
    };
    let ((offer, mut offers), done) =
        (mpsc::unbounded_channel::<Offer>(), CancellationToken::new());
    let sessions = Sessions { offer, keep, signals: signals.clone(), done: done.clone() };
    // Heartbeats go on while the server's own thread unpacks an image or scans a tree.
    let thread = std::thread::Builder::new().spawn(|| runtime::block_on(sessions.run(listener)));
    thread.context("cannot start a thread")?;
    while let Some((stream, epochs)) = offers.recv().await {
        let (link, arrivals) = Link::over(stream, Mode::Server, epochs);
        server::serve(&store, id, link, arrivals, &signals, &done).await;
    }
    Ok(())
}

struct Sessions {
    offer: mpsc::UnboundedSender<Offer>,
    keep: Duration,
    signals: Stopper,
    /// Cancelled once the client has the work.
    done: CancellationToken,
}

struct Current {
    session: Session,
    hello: Hello,
    epoch: watch::Sender<Option<u32>>,
}

impl Sessions {
    /// Carries one session at a time. A new one ends the one before, and with it its worker.
    async fn run(self, listener: net::UnixListener) -> Result<()> {
        let listener =
            listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener));
        let (greeted, mut clients) = mpsc::channel(1);
        tokio::spawn(greet(listener.map_err(link::failed)?, greeted));
        let (mut current, mut next): (Option<Current>, _) = (None, None);
        let mut deadline = Instant::now() + self.keep.max(FIRST_CLIENT_TIMEOUT);
        loop {
            let client = tokio::select! {
                biased;
                Some(client) = async { next.take() } => client,
                () = self.done.cancelled() => return Ok(()),
                _ = self.signals.asked() => return Ok(()),
                Some(client) = clients.recv() => client,
                () = sleep_until(deadline) => {
                    let Some(_lost) = current.take() else { return Ok(()) };
                    deadline = Instant::now() + self.keep;
                    continue;
                }
            };
            let (hello, mut socket): (Hello, UnixStream) = client;
            let Some(Current { session, hello, epoch }) = self.take_up(&mut current, hello) else {
                let refusal = Error::new("the server gave the attempt up, or was restarted");
                let _ = link::send(&mut socket, &Err::<u64, _>(refusal)).await;
                if current.is_none() {
                    deadline = Instant::now() + self.keep;
                }
                continue;
            };
            epoch.send_replace(Some(hello.epoch));
            let carry = async {
                let _ = link::send(&mut socket, &Ok::<_, Error>(session.received())).await;
                session.carry(socket, hello.received, &CancellationToken::new()).await
            };
            let newer = async {
                loop {
                    match clients.recv().await {
                        Some((late, _))
                            if late.session == hello.session && late.epoch <= hello.epoch => {}
                        client => break client,
                    }
                }
            };
            let ended = tokio::select! {
                ended = carry => ended,
                client = newer => { next = client; Break::Dropped }
            };
            epoch.send_replace(None);
            // The client may notice later than this end did, and its time starts only then.
            let lead =
                if hello.reconnect.0 > NOTICE_TIMEOUT { NOTICE_TIMEOUT } else { Duration::ZERO };
            deadline = Instant::now() + hello.reconnect.0 + lead;
            if ended == Break::Closed {
                (current, deadline) = (None, Instant::now() + self.keep);
            }
        }
    }

    /// The session that `hello` starts or goes on with. `None` if that is not the current one.
    fn take_up<'a>(
        &self,
        current: &'a mut Option<Current>,
        hello: Hello,
    ) -> Option<&'a mut Current> {
        if hello.epoch == 0 {
            let ((session, stream), (epoch, epochs)) = (Session::new(), watch::channel(None));
            self.offer.send((stream, epochs)).ok()?;
            return Some(current.insert(Current { session, hello, epoch }));
        }
        let current = current.as_mut().filter(|current| current.hello.session == hello.session)?;
        current.hello = hello;
        Some(current)
    }
}

async fn greet(listener: UnixListener, greeted: mpsc::Sender<(Hello, UnixStream)>) {
    loop {
        let (mut socket, _) = runtime::accept(|| listener.accept()).await;
        if is_mine(&socket)
            && let Ok(Ok(hello)) = timeout(HEARTBEAT, link::receive(&mut socket)).await
        {
            let _ = greeted.send((hello, socket)).await;
        }
    }
}
