//! The state that the log's entries add up to. The live relay and every reader use this one fold.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::entry::{Ending, Intent, LogEntry, Measures};
use crate::record::{Grant, OperationOutcome, Receipt, Summary, Usage};

#[derive(Debug, Default)]
pub struct Ledger {
    pub grants: Vec<Grant>,
    pub carried: Vec<Grant>,
    /// The open operations by number, each with the slot of its grant.
    pub open: BTreeMap<u64, (usize, Receipt)>,
    pub summary: Summary,
}

impl Ledger {
    pub fn next_number(&self) -> u64 {
        self.summary.operations + 1
    }

    /// What the open operations of the grant in `slot` have reserved.
    pub fn reserved(&self, slot: usize) -> Usage {
        let open = self.open.values().filter(|(of, _)| *of == slot);
        open.filter_map(|(_, receipt)| receipt.usage).fold(Usage::default(), Usage::plus)
    }

    /// Takes in one entry, and returns the receipt that it completes.
    pub fn apply(&mut self, at: Timestamp, entry: LogEntry) -> Result<Option<Receipt>, String> {
        let (receipt, ending) = match entry {
            LogEntry::Granted(grant) => {
                self.grants
                    .iter_mut()
                    .for_each(|earlier| earlier.superseded |= earlier.id == grant.id);
                self.grants.push(grant);
                return Ok(None);
            }
            LogEntry::Carried(grant) => {
                self.carried.push(grant);
                return Ok(None);
            }
            LogEntry::Revoked { slot, .. } => {
                self.grant(slot)?.revoked = true;
                return Ok(None);
            }
            LogEntry::Replayed { .. } => return Ok(None),
            LogEntry::Suppressed { count } => {
                self.summary.count_suppressed(count);
                return Ok(None);
            }
            LogEntry::Intent { intent, slot } => {
                let uses = u64::from(!intent.free);
                let receipt = self.begin(at, intent)?;
                let grant = self.grant(slot)?;
                grant.used = grant.used.saturating_add(uses);
                self.open.insert(receipt.number, (slot, receipt));
                return Ok(None);
            }
            LogEntry::Refused { intent, ending } => (self.begin(at, intent)?, ending),
            LogEntry::Outcome { number, ending, measures, grant_bytes } => {
                let (slot, receipt) =
                    self.open.remove(&number).ok_or("it ends an operation that is not open")?;
                let grant = self.grant(slot)?;
                // An operation whose count was lost may have moved all that was left.
                grant.bytes = grant.bytes.max(grant_bytes.or(grant.max_bytes).unwrap_or(0));
                let Measures {
                    status,
                    sent,
                    received,
                    sync_us,
                    duration_us,
                    redactions,
                    model,
                    usage,
                } = measures;
                let usage = if grant_bytes.is_some() { usage } else { receipt.usage };
                Usage::add_to(&mut grant.usage, usage);
                (
                    Receipt {
                        status,
                        sent,
                        received,
                        sync_us,
                        duration_us,
                        redactions,
                        model,
                        usage,
                        ..receipt
                    },
                    ending,
                )
            }
        };
        let Ending { outcome, refusal, detail, flag } = ending;
        let receipt = Receipt { outcome: Some(outcome), refusal, detail, flag, ..receipt };
        self.summary.count(&receipt);
        Ok(Some(receipt))
    }

    /// The entries that close every open operation as `unknown`.
    pub fn abandon(&self, why: &str) -> Vec<LogEntry> {
        let close = |&number| LogEntry::Outcome {
            number,
            ending: Ending::new(OperationOutcome::Unknown, why),
            measures: Measures::default(),
            grant_bytes: None,
        };
        self.open.keys().map(close).collect()
    }

    fn begin(&mut self, at: Timestamp, intent: Intent) -> Result<Receipt, String> {
        let Intent { number, grant, kind, operation, key, reserved: usage, .. } = intent;
        if number != self.next_number() {
            return Err("its operation is out of order".into());
        }
        self.summary.operations = number;
        Ok(Receipt { number, at, grant, kind, operation, key, usage, ..Receipt::default() })
    }

    fn grant(&mut self, slot: usize) -> Result<&mut Grant, String> {
        self.grants.get_mut(slot).ok_or_else(|| "it names a grant that was never given".into())
    }
}
