//! The relay's mutable state. One lock guards it, so a decision and its log entry are a single
//! step.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;

use super::access::AccessRequest;
use super::active::ActiveGrant;
use super::authority::{Denial, decide};
use super::questions::Questions;
use super::receipts::{Ledger, Log, LogEntry};
use crate::base::{ErrorKind, Result, ResultExt, sync};
use crate::policy::grant::HostRule;
use crate::record::{Grant, Receipt};

const MAX_GRANTS: usize = 4096;

pub struct State {
    pub ledger: Ledger,
    /// The resources of each grant, in the order of `ledger.grants`.
    pub active: Vec<Arc<ActiveGrant>>,
    pub log: Log,
    /// Why an operation was turned away for want of a receipt, if one ever was.
    pub log_failure: Option<String>,
    pub questions: Questions,
    /// The result files of keyed calls that are under way.
    pub busy_keys: HashSet<PathBuf>,
    pub closed: bool,
    /// What is still expected of the agent's side traffic.
    pub side_traffic: Vec<HostRule>,
    allowance: Allowance,
    suppressed: u64,
}

impl State {
    pub fn new(dir: &Path, side_traffic: Vec<HostRule>) -> Self {
        Self {
            side_traffic,
            ledger: Ledger::default(),
            active: Vec::new(),
            log: Log::new(dir),
            log_failure: None,
            questions: Questions::default(),
            busy_keys: HashSet::new(),
            closed: false,
            allowance: Allowance::default(),
            suppressed: 0,
        }
    }

    pub fn decide(&self, access: &dyn AccessRequest, now: Timestamp) -> Result<usize, Denial> {
        decide(&self.ledger.grants, self.active.iter().map(|active| access.matches(active)), now)
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        if self.closed {
            return Err(ErrorKind::WrongState.error("the attempt has ended"));
        }
        if self.active.len() + more > MAX_GRANTS {
            return Err(ErrorKind::LimitExceeded
                .error(format!("an attempt holds at most {MAX_GRANTS} grants"))
                .remedy("list many hosts in one tunnel grant"));
        }
        Ok(())
    }

    /// Gives a grant, and returns its slot.
    pub fn add(&mut self, now: Timestamp, grant: Grant, active: ActiveGrant) -> Result<usize> {
        self.check_room(1)?;
        self.append(now, LogEntry::Granted(grant)).context("cannot write the receipt log")?;
        self.active.push(Arc::new(active));
        Ok(self.active.len() - 1)
    }

    /// `wanted`, or the first of `wanted+2`, `wanted+3` and so on that no grant has had.
    pub fn unused_id(&self, wanted: &str) -> String {
        let taken: HashSet<&str> = self.active.iter().map(|active| active.id()).collect();
        (std::iter::once(wanted.to_owned()).chain((2..).map(|n| format!("{wanted}+{n}"))))
            .find(|id| !taken.contains(id.as_str()))
            .unwrap_or_default()
    }

    /// Logs an entry that takes effect only if it was written.
    pub fn append(&mut self, now: Timestamp, entry: LogEntry) -> std::io::Result<Option<Receipt>> {
        self.log.append(now, &entry)?;
        self.ledger.apply(now, entry).map_err(std::io::Error::other)
    }

    /// Logs an entry that takes effect at once, and is written as soon as it can be.
    pub fn record(&mut self, now: Timestamp, entry: LogEntry) -> Option<Receipt> {
        self.log.record(now, entry.clone());
        self.ledger.apply(now, entry).ok().flatten()
    }

    /// Logs an entry that a worker can cause without authority. These are rate-limited.
    pub fn note(&mut self, now: Timestamp, entry: LogEntry) -> Option<Receipt> {
        let is_refusal = matches!(entry, LogEntry::Refused { .. });
        if self.allowance.take(now) && self.log.catch_up().is_ok() {
            self.record_suppressed(now);
            if let Ok(receipt) = self.append(now, entry) {
                return receipt;
            }
        }
        self.suppressed += u64::from(is_refusal);
        None
    }

    pub fn record_suppressed(&mut self, now: Timestamp) {
        if self.suppressed > 0 {
            let count = std::mem::take(&mut self.suppressed);
            self.record(now, LogEntry::Suppressed { count });
        }
    }
}

/// The rate limit of such entries: 1,000 at once, then one a second, and 10,000 in all.
#[derive(Default)]
pub struct Allowance {
    taken: u32,
    /// The second by which the burst will have been earned back.
    repaid_at: i64,
}

impl Allowance {
    const BURST: i64 = 1000;
    const TOTAL: u32 = 10_000;

    pub fn take(&mut self, now: Timestamp) -> bool {
        let repaid_at = self.repaid_at.max(now.as_second()) + 1;
        let allowed = self.taken < Self::TOTAL && repaid_at - now.as_second() <= Self::BURST;
        if allowed {
            *self = Self { taken: self.taken + 1, repaid_at };
        }
        allowed
    }
}

/// A clock that follows the time of day but never runs backwards, so no expired grant revives.
pub struct Clock(Mutex<(Timestamp, Instant)>);

impl Clock {
    pub fn start() -> Self {
        Self(Mutex::new((Timestamp::now(), Instant::now())))
    }

    pub fn now(&self) -> Timestamp {
        let mut mark = sync::lock(&self.0);
        let (wall, instant) = (Timestamp::now(), Instant::now());
        let steady = mark.0.checked_add(instant - mark.1).unwrap_or(Timestamp::MAX);
        *mark = (wall.max(steady), instant);
        mark.0
    }
}
