//! Makes a task of each request, and settles every sandbox when the client has gone.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, LocalSet, spawn_local};

use super::call::{Call, cancelled};
use super::limits::LIMITS;
use super::message::{
    self, FAILED, Failure, INVALID_PARAMS, INVALID_REQUEST, Request, UNKNOWN_METHOD,
};
use super::methods::{self, Method, OnCancel, Work};
use super::sandboxes;
use super::state::State;
use super::transport::{self, Incoming, Transport};
use crate::base::text::shell_word;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, Size, runtime};
use crate::store::Store;

/// The soft limit on descriptors that the server asks for. A sandbox takes about thirty.
const DESCRIPTORS: u64 = 1 << 16;
/// How long the client gets to read the last replies.
const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

struct Server {
    state: Rc<State>,
    methods: Vec<Method>,
    /// The requests under way. Each gives its size when it ends.
    tasks: JoinSet<usize>,
    request_bytes: usize,
}

/// Serves until standard input ends, the client leaves or a fatal signal comes.
pub fn serve(context: &Context) -> Result<()> {
    raise_descriptor_limit();
    let store = Store::open(context)?;
    let transport = transport::open().context("cannot use standard input and output")?;
    runtime::block_on(LocalSet::new().run_until(run(store, transport)))
}

async fn run(
    store: Store,
    Transport { mut incoming, outbox, mut written }: Transport,
) -> Result<()> {
    let state = Rc::new(State::new(store, outbox));
    end_on_signals(&state).context("cannot catch signals")?;
    let (methods, tasks) = (methods::all(), JoinSet::new());
    let mut server = Server { state: state.clone(), methods, tasks, request_bytes: 0 };
    let mut is_writable = true;
    while is_writable {
        tokio::select! {
            biased;
            () = state.ending.cancelled() => break,
            _ = &mut written => is_writable = false,
            Some(size) = server.tasks.join_next() => server.request_bytes -= size.unwrap_or(0),
            incoming = incoming.recv() => match incoming {
                Some(incoming) => server.accept(incoming),
                None => break,
            },
        }
    }
    state.ending.cancel();
    // The sandboxes end at once, but a request that cannot be cancelled may still need their files.
    state.owned.borrow().values().for_each(|owned| owned.supervisor.stop(None));
    while server.tasks.join_next().await.is_some() {}
    let closed = sandboxes::close_all(&state).await;
    state.outbox.close();
    if is_writable {
        let _ = tokio::time::timeout(LAST_REPLY_TIMEOUT, written).await;
    }
    closed
}

impl Server {
    fn accept(&mut self, incoming: Incoming) {
        let refuse = |state: &State, id: &Value, failure| {
            state.outbox.send(message::reply(id, Err(failure)));
        };
        let Incoming::Line(line) = incoming else {
            let error = ErrorKind::LimitExceeded
                .error(format!("a message is over {}", Size(LIMITS.message as u64)))
                .remedy("send the data in parts");
            return refuse(&self.state, &Value::Null, Failure::new(INVALID_REQUEST, error));
        };
        match Request::parse(&line) {
            Err((id, failure)) => refuse(&self.state, &id, failure),
            Ok(request) => {
                if let (Err(failure), Some(id)) = (self.start(&request, line.len()), &request.id) {
                    refuse(&self.state, id, failure);
                }
            }
        }
    }

    fn start(&mut self, request: &Request, size: usize) -> Result<(), Box<Failure>> {
        let method = self.methods.iter().find(|method| method.name == request.method);
        let method = method.ok_or_else(|| {
            let what = format!("there is no method {}", shell_word(&request.method));
            let error = ErrorKind::Unsupported.error(what).remedy("`immure schema rpc` lists them");
            Failure::new(UNKNOWN_METHOD, error)
        })?;
        let is_full =
            self.tasks.len() >= LIMITS.requests || self.request_bytes + size > LIMITS.request_bytes;
        if is_full && method.on_cancel != OnCancel::Immediate {
            let error = ErrorKind::LimitExceeded.error("too many requests await their reply");
            return Err(Failure::new(FAILED, error.remedy("wait for some, or cancel them")));
        }
        let key = request.id.as_ref().map(Value::to_string);
        if key.as_ref().is_some_and(|key| self.state.requests.borrow().contains_key(key)) {
            let error = ErrorKind::InvalidInput.error("a request with that id awaits its reply");
            return Err(Failure::new(INVALID_REQUEST, error.remedy("give each its own id")));
        }
        let cancel = self.state.ending.child_token();
        let call = Call { state: self.state.clone(), id: request.id.clone(), cancel };
        let work = (method.start)(call.clone(), request.params).map_err(|cause| {
            let what = format!("the parameters of {} are not valid", method.name);
            let error = ErrorKind::InvalidInput.error(what).because(cause);
            Failure::new(INVALID_PARAMS, error.remedy("`immure schema rpc` describes them"))
        })?;
        self.state.requests.borrow_mut().extend(key.map(|key| (key, call.cancel.clone())));
        self.request_bytes += size;
        let on_cancel = method.on_cancel;
        self.tasks.spawn_local(async move {
            answer(call, work, on_cancel).await;
            size
        });
        Ok(())
    }
}

async fn answer(Call { state, id, cancel }: Call, work: Work, on_cancel: OnCancel) {
    // In a task of its own, so that even a panic gets a reply.
    let result = spawn_local(async move {
        tokio::select! {
            biased;
            result = work => result,
            () = cancel.cancelled(), if on_cancel == OnCancel::Abandon => Err(cancelled()),
        }
    });
    let result = result.await.unwrap_or_else(|_| Err(Error::new("a task of immure's panicked")));
    if let Some(id) = id {
        state.requests.borrow_mut().remove(&id.to_string());
        let result = result.map_err(|error| Failure::new(FAILED, error));
        state.outbox.send(message::reply(&id, result));
    }
}

/// Ends the server on a fatal signal. If it is ending already, that skips the grace periods.
fn end_on_signals(state: &Rc<State>) -> std::io::Result<()> {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        // Under `nohup`, a hang-up stays ignored.
        if number == libc::SIGHUP && crate::sys::signals::set_ignored(number, true) {
            continue;
        }
        let (mut caught, state) = (signal(SignalKind::from_raw(number))?, state.clone());
        spawn_local(async move {
            while caught.recv().await.is_some() {
                let grace = state.ending.is_cancelled().then_some(Duration::ZERO);
                state.owned.borrow().values().for_each(|owned| owned.supervisor.stop(grace));
                state.ending.cancel();
            }
        });
    }
    Ok(())
}

/// If this fails, the start of the sandbox that finds no descriptor says so.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = DESCRIPTORS.min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
