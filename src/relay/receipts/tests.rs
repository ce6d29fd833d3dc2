//! The chain, and what a crash leaves.

use std::fs;

use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::policy::GrantSpec;
use crate::record::{Grant, OperationOutcome, Origin, Refusal};
use crate::relay::lifecycle::reconcile;

/// A grant, a finished operation, a refusal and an operation that is still open.
fn sample() -> (tempfile::TempDir, Vec<u8>) {
    let (dir, at) = (tempfile::tempdir().unwrap(), Timestamp::UNIX_EPOCH);
    let intent = |number| Intent { number, operation: "GET /\"é".into(), ..Intent::default() };
    let (ending, measures) = (Ending::ACKNOWLEDGED, Measures::default());
    let mut log = Log::new(dir.path());
    for entry in [
        LogEntry::Granted(Grant::new(
            &GrantSpec::allow_host("a.test").unwrap(),
            Origin::Policy,
            at,
        )),
        LogEntry::Intent { intent: intent(1), slot: 0 },
        LogEntry::Outcome { number: 1, ending, measures, grant_bytes: Some(0) },
        LogEntry::Refused {
            intent: intent(2),
            ending: Ending::refused(Refusal::UnknownGrant, "", None),
        },
        LogEntry::Intent { intent: intent(3), slot: 0 },
    ] {
        log.append(at, &entry).unwrap();
    }
    let bytes = fs::read(dir.path().join(LOG)).unwrap();
    (dir, bytes)
}

fn outcomes(history: &History) -> Vec<Option<OperationOutcome>> {
    history.receipts.iter().map(|receipt| receipt.outcome).collect()
}

#[test]
fn every_edited_byte_is_noticed() {
    let (_, log) = sample();
    for at in 0..log.len() - 1 {
        let mut edited = log.clone();
        edited[at] ^= 1;
        assert!(History::parse(&edited).is_err(), "byte {at}");
    }
}

#[test]
fn a_dropped_moved_or_repeated_line_is_noticed() {
    let (_, log) = sample();
    let head = History::parse(&log).unwrap().summary.head;
    let lines: Vec<&[u8]> = log.split_inclusive(|byte| *byte == b'\n').collect();
    for at in 0..lines.len() - 1 {
        let (mut dropped, mut moved, mut repeated) = (lines.clone(), lines.clone(), lines.clone());
        dropped.remove(at);
        moved.swap(at, at + 1);
        repeated.insert(at, lines[at]);
        for changed in [dropped, moved, repeated] {
            assert!(History::parse(&changed.concat()).is_err(), "line {at}");
        }
    }
    assert_ne!(History::parse(&lines[..4].concat()).unwrap().summary.head, head);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let error = History::parse(b"{\"version\":2,\"other\":true}\n").unwrap_err();
    assert!(error.to_string().contains("it has version 2"), "{error}");
}

#[test]
fn reconcile_closes_what_is_open_after_a_torn_line_and_only_once() {
    let (dir, log) = sample();
    fs::write(dir.path().join(LOG), [&log[..], &[b'x'; 900]].concat()).unwrap();
    assert_eq!(outcomes(&read(dir.path()).unwrap())[2], None);
    let summary = reconcile(dir.path()).unwrap();
    let history = read(dir.path()).unwrap();
    assert_eq!(
        outcomes(&history),
        [OperationOutcome::Acknowledged, OperationOutcome::Refused, OperationOutcome::Unknown]
            .map(Some)
    );
    assert_eq!((&history.summary, history.grants(Timestamp::UNIX_EPOCH)[0].used), (&summary, 2));
    assert_eq!(reconcile(dir.path()).unwrap(), summary);
}

#[test]
fn reconcile_reports_a_damaged_log_and_leaves_it_alone() {
    let (dir, mut log) = sample();
    log[900] = 0;
    fs::write(dir.path().join(LOG), &log).unwrap();
    assert!(reconcile(dir.path()).unwrap().error.unwrap().contains("fails its check"));
    assert_eq!(fs::read(dir.path().join(LOG)).unwrap(), log);
}

#[test]
fn a_follower_gives_each_receipt_once_however_the_log_grows() {
    let (dir, log) = sample();
    let (mut follower, mut numbers) = (Follower::new(dir.path()), Vec::new());
    for length in (0..log.len()).step_by(97).chain([log.len()]) {
        fs::write(dir.path().join(LOG), &log[..length]).unwrap();
        numbers.extend(follower.poll().unwrap().iter().map(|receipt| receipt.number));
    }
    assert_eq!((numbers, follower.open().count()), (vec![1, 2], 1));
}

fn entry() -> impl Strategy<Value = LogEntry> {
    let number = || prop_oneof![8 => 0u64..4, 1 => Just(u64::MAX)];
    let intent = move || number().prop_map(|number| Intent { number, ..Intent::default() });
    let grant =
        Grant::new(&GrantSpec::allow_host("a.test").unwrap(), Origin::Policy, Timestamp::MAX);
    prop_oneof![
        number().prop_map(move |used| LogEntry::Granted(Grant { used, ..grant.clone() })),
        (0usize..2).prop_map(|slot| LogEntry::Revoked { grant: String::new(), slot }),
        (intent(), 0usize..2).prop_map(|(intent, slot)| LogEntry::Intent { intent, slot }),
        (number(), proptest::option::of(number())).prop_map(|(number, grant_bytes)| {
            let (ending, measures) = (Ending::ACKNOWLEDGED, Measures::default());
            LogEntry::Outcome { number, ending, measures, grant_bytes }
        }),
        number().prop_map(|count| LogEntry::Suppressed { count }),
    ]
}

proptest! {
    #![proptest_config(crate::relay::tests::seeded(1000))]

    /// Anyone can compute the hashes, so a bundle may hold a sound chain of nonsense.
    #[test]
    fn a_forged_chain_is_refused_or_numbered_in_order(entries in prop::collection::vec(entry(), 0..6)) {
        let (mut chain, mut log) = (chain::Chain::default(), Vec::new());
        for entry in entries {
            let (line, next) = chain.seal(Timestamp::UNIX_EPOCH, &entry).unwrap();
            prop_assert_eq!(chain.accept(&line[..line.len() - 1]).unwrap().1, entry);
            prop_assert_eq!(&chain, &next);
            log.extend(line);
        }
        if let Ok(history) = History::parse(&log) {
            let numbers = history.receipts.iter().map(|receipt| receipt.number);
            prop_assert!(numbers.eq(1..=history.summary.operations));
        }
    }
}
