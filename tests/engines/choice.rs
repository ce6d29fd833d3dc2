//! The engine named is the engine used, or nothing runs.

use crate::support::{Ran, Run, World, as_each_user, once};

/// Runs on `engine`, with a toolroot whose only tool is `script`.
fn run_on_pretender(w: &World, engine: &str, tool: &str, script: &str) -> Ran {
    let pretender = w.write_program(w.outside.join(engine).join(tool), script);
    let toolroot = w.dir.join(format!("toolroot-{engine}"));
    w.immure(["toolroot", "adopt", tool, "--path"])
        .arg(pretender)
        .env("IMMURE_TOOLROOT", &toolroot)
        .run()
        .ok();
    w.worker(&["--engine", engine], "echo ran").env("IMMURE_TOOLROOT", &toolroot).run()
}

/// It knows its version, and starts init with no confinement at all.
fn pretender(version: &str) -> String {
    format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && exec echo '{version}'\n\
         for source in /run/immure/source/*; do [ -f \"$source\" ] && exec \"$source\" pid1; done\n"
    )
}

#[test]
fn a_tool_that_only_pretends_is_caught_at_the_gate() {
    as_each_user(|w| {
        let cases = [
            ("bwrap", "bwrap", "bubblewrap 0.12.0", "shares the host's network namespace"),
            ("gvisor", "runsc", "runsc version release-20260101.0", "Sentry is not what runs it"),
        ];
        for (engine, tool, version, cause) in cases {
            assert_eq!(w.sh(&["--engine", engine], "echo ran").ok(), "ran");
            let ran = run_on_pretender(w, engine, tool, &pretender(version));
            ran.refused(&["the gate refused", cause]);
            assert_eq!(ran.stdout, "");
            let evidence = w.inspect("last");
            assert_eq!([&evidence["outcome"]["kind"], &evidence["state"]], ["refused", "settled"]);
        }
    });
}

#[test]
fn an_engine_that_is_missing_broken_or_misspelt_is_never_replaced() {
    once(|w| {
        for (engine, tool) in [("bwrap", "bwrap"), ("gvisor", "runsc")] {
            let missing = w
                .worker(&["--engine", engine], "echo ran")
                .env("IMMURE_TOOLROOT", w.dir.join("none"))
                .run();
            missing.refused(&[&format!("toolroot adopt {tool}")]);
        }
        let broken = "#!/bin/sh\n[ \"$1\" = --version ] && exec echo bubblewrap 0.12.0\necho out of order >&2\n";
        run_on_pretender(w, "bwrap", "bwrap", broken).refused(&["did not start", "out of order"]);
        // Its helper keeps the line open, and the start must not wait for that.
        let dies = "#!/bin/sh\n[ \"$1\" = --version ] && exec echo bubblewrap 0.12.0\nsleep 600.25 &\necho gave up >&2; exit 1\n";
        run_on_pretender(w, "bwrap", "bwrap", dies).refused(&["did not start", "gave up"]);
        assert_eq!(crate::support::processes_with("sleep 600.25"), [0; 0]);
        w.sh(&["--engine", "bwarp"], "echo ran").exits(125).says("bwrap");
        w.worker(&[], "echo ran").env("IMMURE_ENGINE", "bwarp").run().refused(&["bwarp"]);
        assert_eq!(w.cli("ps --all --json").json(), serde_json::json!([]));
    });
}

#[test]
fn only_the_command_line_waives_an_axis_and_it_must_waive_each_that_is_lacking() {
    once(|w| {
        w.cli("run --engine landlock -- true").refused(&["--without network --without process"]);
        w.cli("run --engine landlock --without process -- true").refused(&["network"]);
        w.cli("run --engine landlock --without process --without network -- true").ok();
        w.cli("run --engine direct --without network -- true").refused(&["--without all"]);
        w.cli("run --engine direct --without all -- true").ok();
        w.cli("resume -- true").refused(&["--without all"]);

        let policy = w.write(w.outside.join("p.toml"), "engine = 'direct'\nwithout = ['all']\n");
        w.sh(&["--policy", policy.to_str().unwrap()], "true").refused(&["without"]);
        let by_variable = [("IMMURE_ENGINE", "direct"), ("IMMURE_WITHOUT", "all")];
        w.worker(&[], "true").envs(by_variable).run().refused(&["--without all"]);
    });
}

#[test]
fn doctor_shows_engines_against_axes_from_trial_runs() {
    once(|w| {
        let report = w.cli("doctor --json").json();
        let engines = report["engines"].as_array().unwrap();
        assert_eq!(
            engines.iter().map(|engine| engine["name"].as_str().unwrap()).collect::<Vec<_>>(),
            crate::ENGINES
        );
        assert!(engines.iter().all(|engine| engine["works"] == true), "{report}");
        assert_eq!(
            [&engines[3]["axes"]["syscalls"], &engines[4]["axes"]["network"]],
            ["reported", "waived"]
        );

        let bare = w.immure(["doctor"]).env("IMMURE_TOOLROOT", w.dir.join("none")).run();
        assert!(bare.exits(1).stdout.contains("toolroot adopt runsc"));
    });
}
