//! What the server holds for its client: sandboxes, open handles and requests under way.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::events::EventLog;
use super::limits::LIMITS;
use super::transport::Outbox;
use crate::base::{ErrorKind, Result, dirs};
use crate::service::hosted::SupervisorThread;
use crate::store::{AttemptDir, Store};

/// How many sandboxes start at once for each processor. More would only run into timeouts.
const STARTS_PER_PROCESSOR: usize = 4;

pub struct State {
    pub store: Store,
    pub outbox: Outbox,
    /// By id.
    pub owned: RefCell<HashMap<String, Rc<Owned>>>,
    pub handles: Handles,
    /// What cancels each request under way, by its id as JSON.
    pub requests: RefCell<HashMap<String, CancellationToken>>,
    pub starts: Semaphore,
    /// Cancelled when the server is to end. Each request's token is its child.
    pub ending: CancellationToken,
}

/// A sandbox that this process supervises, until the client closes it.
pub struct Owned {
    pub attempt: AttemptDir,
    pub supervisor: SupervisorThread,
    pub events: EventLog,
    pub keep: Keep,
    /// With [`Keep::Nothing`], the lock that keeps `gc` from its work meanwhile.
    pub _disposable: Option<File>,
}

/// What stays on disk when a sandbox is closed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// Its record, its logs and its files, as after `immure run`.
    All,
    /// All of that if it holds anything that `immure gc` would keep, and else nothing.
    #[default]
    Work,
    /// Nothing, as after `immure rm --force`.
    Nothing,
}

/// The open processes and files.
pub struct Handles {
    open: RefCell<HashMap<String, Open>>,
    /// Random, so that a handle of another server means nothing here.
    prefix: String,
    count: Cell<u64>,
}

struct Open {
    sandbox: String,
    value: Rc<dyn Any>,
    closed: CancellationToken,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

impl State {
    pub fn new(store: Store, outbox: Outbox) -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let prefix = dirs::random_hex(4);
        Self {
            store,
            outbox,
            owned: RefCell::default(),
            handles: Handles { open: RefCell::default(), prefix, count: Cell::new(0) },
            requests: RefCell::default(),
            starts: Semaphore::new(processors * STARTS_PER_PROCESSOR),
            ending: CancellationToken::new(),
        }
    }
}

impl Handles {
    /// Fails if no more can be opened. Call it before anything is started.
    pub fn check_room(&self) -> Result<()> {
        if self.open.borrow().len() < LIMITS.handles {
            return Ok(());
        }
        Err(ErrorKind::LimitExceeded
            .error(format!("{} processes and files are open", LIMITS.handles))
            .remedy("read some to their end, or `release` them"))
    }

    pub fn add(&self, attempt: &AttemptDir, value: impl Any) -> String {
        self.count.set(self.count.get() + 1);
        let handle = format!("{}-{}", self.prefix, self.count.get());
        let (sandbox, closed) = (attempt.id().into(), CancellationToken::new());
        self.open
            .borrow_mut()
            .insert(handle.clone(), Open { sandbox, value: Rc::new(value), closed });
        handle
    }

    /// Works on what `handle` stands for, and gives up if that is closed meanwhile.
    pub async fn with<T: Any, R>(
        &self,
        handle: &str,
        work: impl AsyncFnOnce(&T) -> R,
    ) -> Result<R> {
        let not_open = || {
            ErrorKind::NotFound
                .error("that handle is not open for this method")
                .because("a handle ends with its process, its file or its sandbox")
        };
        let share = |open: &Open| Some((open.value.clone().downcast().ok()?, open.closed.clone()));
        let found = self.open.borrow().get(handle).and_then(share);
        let (value, closed): (Rc<T>, _) = found.ok_or_else(not_open)?;
        closed.run_until_cancelled(work(&value)).await.ok_or_else(not_open)
    }

    pub fn remove(&self, handle: &str) {
        self.open.borrow_mut().remove(handle);
    }

    pub fn remove_all_of(&self, attempt: &AttemptDir) {
        self.open.borrow_mut().retain(|_, open| open.sandbox != attempt.id());
    }
}
