//! The committed schemas are the code's, and real documents fit them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{self, Run, executable};

fn path(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{format}.json"))
}

pub fn check(format: &str, document: &Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    let schema = compiler.compile(path(format).to_str().unwrap(), &mut schemas).unwrap();
    schemas.validate(document, schema).map_err(|error| format!("{error:#}\n{document}"))
}

#[test]
fn the_committed_schemas_have_not_drifted() {
    for format in ["policy", "evidence", "events", "rpc", "batch"] {
        let generated = Command::new(executable()).args(["schema", format]).run().ok() + "\n";
        let committed = std::fs::read_to_string(path(format)).unwrap();
        assert!(
            generated == committed,
            "{format} has drifted: `cargo run -- schema --dir schemas`"
        );
    }
}

#[test]
fn evidence_fits_its_schema_in_every_state() {
    support::on_each_engine(|world| {
        let live = world.detach(&[], "echo new >file; echo up; sleep 600");
        world.await_output(&live, "up");
        let running = world.inspect(&live);
        world.cli("stop").ok();
        let lost = world.detach(&[], "sleep 600");
        support::signal(
            world.inspect(&lost)["supervisor"]["pid"].as_i64().unwrap(),
            rustix::process::Signal::KILL,
        );
        support::eventually("it reads unknown", || world.inspect(&lost)["state"] == "unknown");
        let unknown = world.inspect(&lost);
        world.cli("reconcile").ok();
        for mut evidence in [running, unknown, world.inspect(&live), world.inspect(&lost)] {
            check("evidence", &evidence).unwrap();
            evidence["state"] = "finished".into();
            check("evidence", &evidence).unwrap_err();
        }
    });
}

#[test]
fn the_documented_policies_fit_their_schema() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/relay.md")).unwrap();
    let examples = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let own = "engine = 'crun'\n[limits]\nmemory = '4GiB'\ntmp = 4096\ntimeout = 90\ngrace = '3s'\ncpus = 1.5";
    let examples: Vec<_> = examples.chain([own]).collect();
    assert!(examples.len() > 4);
    for text in examples {
        drop(immure::Policy::from_toml(text).unwrap());
        check("policy", &toml::from_str(text).unwrap()).unwrap();
    }
    for wrong in
        [json!({ "limit": {} }), json!({ "engine": "vm" }), json!({ "grant": [{ "id": "a" }] })]
    {
        check("policy", &wrong).unwrap_err();
    }
}
