//! What must hold after any load and any faults.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::family;
use crate::rig::{Rig, patiently, text};

/// Runs `work`, and checks what it left.
pub fn checked(rig: &Rig, work: impl FnOnce()) {
    let mounts = || fs::read_to_string("/proc/self/mountinfo").unwrap();
    let (mounted, checkout) = (mounts(), rig.world.fingerprint());
    work();

    // Workers die with their supervisors, and need no `reconcile` for that.
    patiently(|| format!("these end: {:#?}", family::living()), || family::living().is_empty());
    assert_eq!(mounts(), mounted);
    assert_eq!(rig.world.fingerprint(), checkout);
    rig.world.cli("reconcile").ok();
    let receipts = open_every_record(rig);
    every_effect_has_its_receipt(rig, &receipts);
    no_socket_or_temporary_file_is_left(rig, &receipts);
}

/// Gives each attempt's receipts.
fn open_every_record(rig: &Rig) -> BTreeMap<String, Vec<Value>> {
    let listed = rig.world.cli("ps --all --json");
    assert_eq!(listed.stderr, "");
    let mut outcomes: BTreeMap<String, usize> = BTreeMap::new();
    let open = |row: &Value| {
        let id = row["id"].as_str().unwrap();
        let evidence = rig.world.inspect(id);
        assert_eq!(evidence["state"], "settled", "{evidence}");
        assert_eq!(evidence["settlement"]["survivors"], serde_json::json!([]), "{evidence}");
        *outcomes.entry(evidence["outcome"]["kind"].as_str().unwrap().into()).or_default() += 1;
        rig.world.cli(&format!("logs {id}")).ok();
        rig.world.cli(&format!("diff {id}")).ok();
        let receipts = rig.world.cli(&format!("receipts {id} --json")).json_lines();
        assert!(receipts.iter().all(|receipt| !receipt["outcome"].is_null()), "{receipts:?}");
        (id.to_owned(), receipts)
    };
    let receipts = listed.json().as_array().unwrap().iter().map(open).collect();
    eprintln!("outcomes {outcomes:?}");
    receipts
}

fn every_effect_has_its_receipt(rig: &Rig, receipts: &BTreeMap<String, Vec<Value>>) {
    let check = |id: &str, grant: &str, operation: &str| {
        let all =
            receipts.get(id).unwrap_or_else(|| panic!("{id} had an effect, and has no record"));
        let admits = |receipt: &Value| {
            receipt["grant"] == grant
                && receipt["operation"].as_str().unwrap().contains(operation)
                && !["refused", "failed"].contains(&receipt["outcome"].as_str().unwrap())
        };
        assert!(all.iter().any(admits), "{grant} {operation} took effect, but {all:#?}");
    };
    let requests = rig.requests.lock().unwrap();
    requests.iter().for_each(|path| check(path.split('/').nth(1).unwrap(), "server", path));
    let marks: Vec<_> =
        fs::read_dir(&rig.marks).unwrap().map(|mark| mark.unwrap().file_name()).collect();
    marks.iter().for_each(|id| check(id.to_str().unwrap(), "mark", ""));
    assert!(!requests.is_empty() && !marks.is_empty());
    eprintln!("{} requests and {} commands, each with its receipt", requests.len(), marks.len());
}

fn no_socket_or_temporary_file_is_left(rig: &Rig, recorded: &BTreeMap<String, Vec<Value>>) {
    let sh = |script: &str| rig.world.unconfined(&format!("cd \"$IMMURE_HOME\" && {script}")).ok();
    assert_eq!(sh(&format!("find '{}' -mindepth 1", text(&rig.temporary))), "");
    assert_eq!(sh(&format!("find . '{}' -type s", text(&rig.world.dir))), "");
    let drafts = sh("find attempts -maxdepth 3 -name '*.new'");
    let mut drafts =
        drafts.lines().filter(|path| recorded.contains_key(path.split('/').nth(1).unwrap()));
    assert_eq!(drafts.next(), None);

    // `gc` spares an unlisted directory for a minute, in case its attempt is being born.
    sh("find attempts -maxdepth 1 -exec touch -d '-1 hour' {} +");
    rig.world.cli("gc --force").ok();
    assert_eq!(sh("find . -mindepth 2 ! -path './init/*' -o -name '*.new'"), "");
}
