//! Every line that the script `surface` printed for the release, it prints for today's build.

use std::collections::BTreeSet;

use crate::home::restored;

fn is_still_offered(listing: &str, frozen: &str) {
    assert!(frozen.lines().count() > 100, "the frozen listing is incomplete");
    restored(|home| {
        let today = home.ok(&format!("/srv/surface {listing}"));
        let today: BTreeSet<&str> = today.lines().collect();
        let lost: Vec<&str> = frozen.lines().filter(|line| !today.contains(line)).collect();
        assert!(lost.is_empty(), "the release had these:\n{}", lost.join("\n"));
    });
}

#[test]
fn every_command_and_flag_remains() {
    is_still_offered("commands", include_str!("frozen/commands.txt"));
}

#[test]
fn every_key_of_a_policy_of_evidence_and_of_an_event_remains() {
    is_still_offered("formats", include_str!("frozen/formats.txt"));
}

#[test]
fn every_exit_status_and_json_field_remains() {
    is_still_offered("results", include_str!("frozen/results.txt"));
}
