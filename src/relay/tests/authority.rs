//! The state machine against a model that keeps only a diary and recounts it every time.

use jiff::Timestamp;
use proptest::prelude::*;

use crate::base::{Size, Span};
use crate::policy::GrantSpec;
use crate::record::{Grant, Origin, Refusal};
use crate::relay::authority::{RuleMatch, decide};
use crate::relay::receipts::{Intent, Ledger, LogEntry};

#[derive(Debug, Clone)]
enum Step {
    Give { host: u8, uses: Option<u64>, lasts: Option<u64>, bytes: Option<u64> },
    Revoke(usize),
    Wait(u64),
    Use { host: u8, right_port: bool },
    Move(usize, u64),
}

fn step() -> impl Strategy<Value = Step> {
    let limit = |most| proptest::option::of(0u64..most);
    prop_oneof![
        2 => (0u8..3, limit(4), limit(9), limit(20))
            .prop_map(|(host, uses, lasts, bytes)| Step::Give { host, uses, lasts, bytes }),
        1 => (0usize..6).prop_map(Step::Revoke),
        1 => (0u64..4).prop_map(Step::Wait),
        6 => (0u8..4, prop::bool::weighted(0.8)).prop_map(|(host, right_port)| Step::Use { host, right_port }),
        2 => (0usize..6, 0u64..9).prop_map(|(slot, bytes)| Step::Move(slot, bytes)),
    ]
}

#[derive(Default)]
struct Model {
    /// Host, uses, end and bytes.
    given: Vec<(u8, u64, u64, u64)>,
    revoked: Vec<usize>,
    used: Vec<usize>,
    moved: Vec<(usize, u64)>,
    now: u64,
}

impl Model {
    fn moved(&self, slot: usize) -> u64 {
        self.moved.iter().filter(|(by, _)| *by == slot).map(|(_, bytes)| bytes).sum()
    }

    fn death(&self, slot: usize) -> Option<Refusal> {
        let (_, uses, end, bytes) = self.given[slot];
        let used = self.used.iter().filter(|by| **by == slot).count() as u64;
        [
            (self.revoked.contains(&slot), Refusal::GrantRevoked),
            (self.now >= end, Refusal::GrantExpired),
            (used >= uses || self.moved(slot) >= bytes, Refusal::GrantAlreadyConsumed),
        ]
        .into_iter()
        .find_map(|(holds, refusal)| holds.then_some(refusal))
    }

    fn decide(&self, host: u8, right_port: bool) -> Result<usize, Refusal> {
        let slots: Vec<_> =
            (0..self.given.len()).filter(|slot| self.given[*slot].0 == host).collect();
        let newest = *slots.last().ok_or(Refusal::UnknownGrant)?;
        let live = slots.into_iter().find(|slot| right_port && self.death(*slot).is_none());
        live.ok_or(self.death(newest).unwrap_or(Refusal::GrantOpMismatch))
    }
}

proptest! {
    #![proptest_config(super::seeded(1000))]

    #[test]
    fn every_decision_agrees_with_the_model(steps in prop::collection::vec(step(), 0..60)) {
        let (mut ledger, mut model) = (Ledger::default(), Model::default());
        for step in steps {
            let now = Timestamp::from_second(model.now as i64).unwrap();
            match step {
                Step::Give { host, uses, lasts, bytes } => {
                    let expires = lasts.map(|seconds| Span(std::time::Duration::from_secs(seconds)));
                    let spec = GrantSpec::allow_host(&format!("h{}.test", model.given.len())).unwrap();
                    let spec = GrantSpec { uses, expires, max_bytes: bytes.map(Size), ..spec };
                    ledger.apply(now, LogEntry::Granted(Grant::new(&spec, Origin::Policy, now))).unwrap();
                    let endless = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
                    let end = endless(lasts.map(|lasts| model.now + lasts));
                    model.given.push((host, endless(uses), end, endless(bytes)));
                }
                Step::Revoke(slot) | Step::Move(slot, _) if slot >= model.given.len() => {}
                Step::Revoke(slot) => {
                    ledger.apply(now, LogEntry::Revoked { grant: String::new(), slot }).unwrap();
                    model.revoked.push(slot);
                }
                Step::Wait(seconds) => model.now += seconds,
                Step::Move(slot, bytes) => {
                    let stands = matches!(model.death(slot), None | Some(Refusal::GrantAlreadyConsumed));
                    let room = model.given[slot].3 - model.moved(slot);
                    prop_assert_eq!(ledger.grants[slot].spend(bytes, now).is_ok(), stands && bytes <= room);
                    model.moved.push((slot, if stands { bytes.min(room) } else { 0 }));
                }
                Step::Use { host, right_port } => {
                    let rule_matches = model.given.iter().map(|given| match (given.0 == host, right_port) {
                        (false, _) => RuleMatch::Unrelated,
                        (true, false) => RuleMatch::Mismatch(String::new()),
                        (true, true) => RuleMatch::Matches { reach: 0 },
                    });
                    let decided = decide(&ledger.grants, rule_matches, now).map_err(|denial| denial.refusal);
                    prop_assert_eq!(decided, model.decide(host, right_port));
                    if let Ok(slot) = decided {
                        let intent = Intent { number: ledger.next_number(), ..Intent::default() };
                        ledger.apply(now, LogEntry::Intent { intent, slot }).unwrap();
                        model.used.push(slot);
                    }
                }
            }
        }
    }
}
