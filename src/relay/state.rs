//! What one lock guards: a decision and its log entry are a single step.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;

use super::ask::Questions;
use super::authority::{Denial, Grant, decide};
use super::held::Held;
use super::receipts::{Entry, Ledger, Log, Receipt};
use super::want::Want;
use crate::error::{Context, Error, Result};

const MOST_GRANTS: usize = 4096;

pub struct State {
    pub ledger: Ledger,
    /// Beside `ledger.grants`, slot for slot.
    pub held: Vec<Arc<Held>>,
    pub log: Log,
    /// Why an operation was turned away for want of a receipt, if one ever was.
    pub log_failure: Option<String>,
    pub questions: Questions,
    /// The result files of keyed calls that are under way.
    pub busy_keys: HashSet<PathBuf>,
    pub closed: bool,
    allowance: Allowance,
    suppressed: u64,
}

impl State {
    pub fn new(dir: &Path) -> Self {
        Self {
            ledger: Ledger::default(),
            held: Vec::new(),
            log: Log::new(dir),
            log_failure: None,
            questions: Questions::default(),
            busy_keys: HashSet::new(),
            closed: false,
            allowance: Allowance::default(),
            suppressed: 0,
        }
    }

    pub fn decide(&self, want: Want<'_>, now: Timestamp) -> Result<usize, Denial> {
        decide(&self.ledger.grants, self.held.iter().map(|held| want.fit(held)), now)
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        if self.closed {
            return Err(Error::new("the attempt has ended"));
        }
        if self.held.len() + more > MOST_GRANTS {
            return Err(Error::new(format!("an attempt holds at most {MOST_GRANTS} grants"))
                .remedy("list many hosts in one tunnel grant"));
        }
        Ok(())
    }

    /// Gives a grant, and returns its slot.
    pub fn add(&mut self, now: Timestamp, grant: Grant, held: Held) -> Result<usize> {
        self.check_room(1)?;
        self.append(now, Entry::Granted(grant)).context("cannot write the receipt log")?;
        self.held.push(Arc::new(held));
        Ok(self.held.len() - 1)
    }

    /// `wanted`, or the first of `wanted+2`, `wanted+3` and so on that no grant has had.
    pub fn unused_id(&self, wanted: &str) -> String {
        let taken: HashSet<&str> = self.held.iter().map(|held| held.id()).collect();
        (std::iter::once(wanted.to_owned()).chain((2..).map(|n| format!("{wanted}+{n}"))))
            .find(|id| !taken.contains(id.as_str()))
            .unwrap_or_default()
    }

    /// An entry that counts only if it was written.
    pub fn append(&mut self, now: Timestamp, entry: Entry) -> std::io::Result<Option<Receipt>> {
        self.log.append(now, &entry)?;
        self.ledger.apply(now, entry).map_err(std::io::Error::other)
    }

    /// An entry that counts at once, and is written as soon as it can be.
    pub fn record(&mut self, now: Timestamp, entry: Entry) -> Option<Receipt> {
        self.log.record(now, entry.clone());
        self.ledger.apply(now, entry).ok().flatten()
    }

    /// An entry that a worker can cause with no authority, so that only so many are written.
    pub fn note(&mut self, now: Timestamp, entry: Entry) -> Option<Receipt> {
        let is_refusal = matches!(entry, Entry::Refused { .. });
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
            self.record(now, Entry::Suppressed { count });
        }
    }
}

/// 1,000 lines at once, then one a second, and 10,000 in all.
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

/// The time of day, which counts a suspend, except that setting it back revives no grant.
pub struct Clock(Mutex<(Timestamp, Instant)>);

impl Clock {
    pub fn start() -> Self {
        Self(Mutex::new((Timestamp::now(), Instant::now())))
    }

    pub fn now(&self) -> Timestamp {
        let mut mark = super::lock(&self.0);
        let (wall, instant) = (Timestamp::now(), Instant::now());
        let steady = mark.0.checked_add(instant - mark.1).unwrap_or(Timestamp::MAX);
        *mark = (wall.max(steady), instant);
        mark.0
    }
}
