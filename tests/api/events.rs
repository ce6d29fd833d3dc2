//! `run --events FD`.

use serde_json::Value;

use crate::harness::server;
use crate::schemas;
use crate::support::{self, World, eventually};

/// The whole lines so far, each checked against the schema.
fn events(world: &World) -> Vec<Value> {
    let text = world.read(world.outside.join("events"));
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = lines.map(|line| serde_json::from_str(line).unwrap());
    events.inspect(|event| schemas::check("events", event).unwrap()).collect()
}

fn names(events: &[Value]) -> String {
    events.iter().map(|event| event["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn await_event(world: &World, name: &str) -> Value {
    let find = || events(world).into_iter().find(|event| event["event"] == name);
    eventually(name, || find().is_some());
    find().unwrap()
}

#[test]
fn a_run_tells_its_story_where_the_worker_cannot_write() {
    support::once(|world| {
        let worker = format!("curl -s http://{}/; echo forged >&3; exit 4", server());
        let file = world.outside.join("events");
        world
            .unconfined(&format!("$IMMURE run --events 3 -- sh -c '{worker}' 3>{file:?}"))
            .exits(4)
            .says("Bad file");
        let events = events(world);
        assert_eq!(names(&events), "starting running receipt ended");
        assert!(events.iter().all(|event| event["attempt"] == world.inspect("last")["id"]));
        assert_eq!(events[2]["refusal"], "unknown_grant");
        assert_eq!(
            (&events[3]["state"], &events[3]["outcome"]["status"]),
            (&"settled".into(), &4.into())
        );

        let mut unnamed = events[0].clone();
        unnamed["event"] = "paused".into();
        schemas::check("events", &unnamed).unwrap_err();
    });
}

#[test]
fn a_detached_run_goes_on_reporting_approvals_and_revocations() {
    support::once(|world| {
        let worker = format!("curl -s http://{}/; sleep 600", server());
        let file = world.outside.join("events");
        world
            .unconfined(&format!(
                "$IMMURE run --detach --ask --events 7 -- sh -c '{worker}' 7>{file:?}"
            ))
            .ok();
        let question = await_event(world, "asked");
        world.cli(&format!("approve {}", question["id"].as_str().unwrap())).ok();
        assert_eq!(await_event(world, "receipt")["outcome"], "acknowledged");
        world.cli("revoke last --all").ok();
        world.cli("stop").ok();
        await_event(world, "ended");
        assert_eq!(
            names(&events(world)),
            "starting running asked granted answered receipt revoked ended"
        );
    });
}

#[test]
fn no_line_repeats_a_key() {
    support::once(|world| {
        let file = world.outside.join("events");
        world
            .unconfined(&format!(
                "$IMMURE run --events 3 -- curl -s http://{}/ 3>{file:?}",
                server()
            ))
            .ok();
        let events = world.read(file);
        assert_eq!(events.lines().count(), 4, "{events}");
        for line in events.lines() {
            assert_eq!(
                line.len(),
                serde_json::from_str::<Value>(line).unwrap().to_string().len(),
                "{line}"
            );
        }
    });
}

#[test]
fn a_descriptor_that_cannot_be_written_is_refused() {
    support::once(|world| {
        world.unconfined("$IMMURE run --events 9 -- true").refused(&["descriptor 9"]);
        world.unconfined("$IMMURE run --events 3 -- true 3<README.md").refused(&["descriptor 3"]);
        world.unconfined("$IMMURE run --detach --events 9 -- true").refused(&["descriptor 9"]);
        world.unconfined("$IMMURE run --detach --events 1 -- true").refused(&["--detach"]);
    });
}

#[test]
fn a_reader_that_leaves_does_not_end_the_run() {
    support::once(|world| {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut run = world.command("sh");
        run.args(["-c", "$IMMURE run --events 3 -- sh -c 'exit 5' 3>&1 >/dev/null"]).stdout(writer);
        drop(reader);
        support::Run::run(&mut run).exits(5);
    });
}
