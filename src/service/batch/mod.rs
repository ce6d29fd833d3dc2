//! Runs a list of tasks, several at a time, each as an attempt with a thread of its own.
//!
//! A journal makes it safe to run again: a task whose worker may have started is never repeated.

mod journal;
mod result;
mod slot;
mod tasks;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use self::journal::Journal;
pub use self::result::TaskResult;
pub use self::slot::{BatchEvent, BatchListener};
use self::slot::{Failure, Slot};
use self::tasks::{Task, Work};
use super::request::{self, RunRequest};
use super::shared_checkout::SharedCheckout;
use crate::base::{Error, ErrorKind, Result, ResultExt, lock, text};
use crate::host::{self, Checkout};
use crate::policy::preset;
use crate::record::{State, Usage};
use crate::relay::SharedBudget;
use crate::sandbox::Stopper;
use crate::store::{Store, index};

const BATCHES: &str = "batches";

pub struct BatchRequest {
    pub file: PathBuf,
    pub jobs: usize,
    pub repeat: u32,
    /// Forget what earlier runs did.
    pub anew: bool,
    /// What each task's attempt asks for, but for its command.
    pub run: RunRequest,
}

pub struct Batch {
    /// The value of each attempt's label `batch`.
    pub id: String,
    jobs: usize,
    run: RunRequest,
    store: Store,
    slots: Vec<Slot>,
    known: Mutex<BTreeMap<String, TaskResult>>,
    /// The error after which no further task starts.
    halt: OnceLock<Error>,
    has_started_any: Arc<AtomicBool>,
    /// Last, so that its lock is held until the shared checkout is removed.
    journal: Journal,
}

impl Batch {
    /// Checks every task, and runs nothing.
    pub fn open(BatchRequest { file, jobs, repeat, anew, mut run }: BatchRequest) -> Result<Self> {
        if !run.command.is_empty() {
            return Err(ErrorKind::InvalidInput
                .error("a batch takes no command after `--`")
                .remedy("give each task its own `command` or `prompt` in the file"));
        }
        let (store, checkout) =
            (Store::open(&run.context)?, Checkout::discover(&run.cwd, &run.context)?);
        let agent = request::load(&run, &checkout)?.policy.agent;
        let tasks = tasks::read(&file, agent.is_some())?;
        let mut slots = Vec::new();
        for Task { name, work } in &tasks {
            let (command, agent) = match work {
                Work::Prompt(prompt) => {
                    let name = agent.as_deref().unwrap_or_default();
                    (preset::prompt_args(name, prompt, &checkout.root, &run.context)?, Some(name))
                }
                Work::Command(words) => (words.clone(), None),
            };
            for turn in 1..=repeat {
                let identity = serde_json::json!([name, work, agent, turn]).to_string();
                let own_name = if repeat == 1 { name.clone() } else { format!("{name}.{turn}") };
                slots.push(Slot {
                    number: slots.len(),
                    key: text::sha256_hex(identity.as_bytes())[..32].into(),
                    blank: TaskResult::new(name, turn),
                    name: Some(own_name).filter(|name| index::check_name(name).is_ok()),
                    command: command.clone(),
                    is_prompt: agent.is_some(),
                });
            }
        }
        let paths = [&checkout.root, &host::resolve(&run.cwd.join(&file))];
        let id = &text::sha256_hex(&paths.map(|path| path.as_os_str().as_encoded_bytes()).join(&0))
            [..12];
        let dir = store.root().join(BATCHES).join(id);
        let (journal, known) = Journal::open(&dir, anew)?;
        run.flags.agent = agent.filter(|_| slots.iter().any(|slot| slot.is_prompt));
        run.shared_checkout = Some(Arc::new(SharedCheckout::new(dir.join("checkout"))?));
        run.shared_budget = run.flags.budget.map(|budget| Arc::new(SharedBudget::new(budget)));
        run.labels.insert("batch".into(), id.into());
        let (known, halt, has_started_any) = (known.into(), OnceLock::new(), Arc::default());
        Ok(Self { id: id.into(), jobs, run, store, slots, known, halt, has_started_any, journal })
    }

    /// How many attempts the whole batch is.
    pub fn size(&self) -> usize {
        self.slots.len()
    }

    /// Runs what is left. `listener` gets one result for each task and repetition, also after an error.
    pub fn run(self, stopper: &Stopper, listener: &BatchListener) -> Result<()> {
        let mut open = lock(&self.known).clone();
        open.retain(|_, result| result.attempt.is_some() && result.state != Some(State::Settled));
        self.in_parallel(Vec::from_iter(open), |(key, known)| {
            if !stopper.is_asked() {
                self.record(&key, &slot::recover(&known, &self.store));
            }
        })?;

        let (known, mut left) = (lock(&self.known).clone(), Vec::new());
        for (budget, usage) in
            known.values().filter_map(|one| self.run.shared_budget.as_ref().zip(one.usage))
        {
            budget.charge(Usage::default(), usage);
        }
        for slot in &self.slots {
            match known.get(&slot.key).filter(|result| result.started) {
                Some(result) => listener(BatchEvent::Ended(
                    slot.number,
                    TaskResult { earlier: true, ..result.clone() }.into(),
                )),
                None => left.push(slot),
            }
        }
        let (has_started_any, tell) = (self.has_started_any.clone(), listener.clone());
        let listener: &BatchListener = &(Arc::new(move |event| {
            has_started_any.fetch_or(matches!(event, BatchEvent::Running(_)), Ordering::Relaxed);
            tell(event)
        }) as _);
        self.in_parallel(left, |slot| {
            let not_started = |error| TaskResult { error: Some(error), ..slot.blank.clone() };
            let result = self.run_one(slot, stopper, listener).unwrap_or_else(not_started);
            listener(BatchEvent::Ended(slot.number, result.into()));
        })?;
        self.halt.get().cloned().map_or(Ok(()), Err)
    }

    fn run_one(
        &self,
        slot: &Slot,
        stopper: &Stopper,
        listener: &BatchListener,
    ) -> Result<TaskResult> {
        let mut request = self.run.clone();
        (request.name, request.command) =
            (slot.name.clone(), slot.command.iter().map(Into::into).collect());
        request.labels.insert("task".into(), slot.blank.task.clone());
        request.labels.insert("repeat".into(), slot.blank.repeat.to_string());
        request.no_agent = !slot.is_prompt && request.flags.agent.take().is_some();

        if stopper.is_asked() || self.halt.get().is_some() {
            return Err(ErrorKind::Interrupted
                .error("the batch was stopped")
                .remedy("run it again"));
        } else if !request.no_agent
            && request.shared_budget.as_ref().is_some_and(|one| one.is_spent())
        {
            return Err(ErrorKind::LimitExceeded
                .error("the batch's budget is spent")
                .remedy("run it again with a larger --budget"));
        }
        match slot.run(request, &self.journal, stopper, listener) {
            Ok(result) => {
                self.record(&slot.key, &result);
                Ok(result)
            }
            // If nothing has started yet, each further task would most likely meet the same.
            Err(Failure::Start(error)) if stopper.is_asked() || self.has_started() => Err(error),
            Err(Failure::Start(error) | Failure::Batch(error)) => {
                self.halt.get_or_init(|| error.clone());
                Err(error)
            }
        }
    }

    fn has_started(&self) -> bool {
        self.has_started_any.load(Ordering::Relaxed)
    }

    fn record(&self, key: &str, result: &TaskResult) {
        lock(&self.known).insert(key.into(), result.clone());
        if let Err(error) = self.journal.write(key, result) {
            self.halt.get_or_init(|| error);
        }
    }

    /// Gives the items, in order, to as many threads as the batch has jobs.
    fn in_parallel<T: Send>(&self, items: Vec<T>, work: impl Fn(T) + Sync) -> Result<()> {
        let (threads, queue) = (self.jobs.min(items.len()), Mutex::new(items.into_iter()));
        let drain = || std::iter::from_fn(|| lock(&queue).next()).for_each(&work);
        std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).map(drop);
            (0..threads).try_for_each(spawn).context("cannot start a thread for each job")
        })
    }
}
