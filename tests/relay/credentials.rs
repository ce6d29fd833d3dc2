//! Secrets stay on the host.

use crate::server::Server;
use crate::support::{Run, eventually, everywhere, free_port, once, processes_with};
use crate::{http, policy, start};

#[test]
fn a_credential_of_each_source_reaches_its_upstream_and_nothing_else() {
    everywhere(|world| {
        let server = Server::web();
        let secret = format!("sk-canary-{}", server.port());
        let file = world.write(world.outside.join("key"), format!("{secret}-file\n"));
        let sources = [
            ("a", "env = 'MODEL_KEY'".into()),
            ("b", format!("file = {file:?}")),
            ("c", format!("command = ['sed', 's/file/command/', {file:?}]")),
        ];
        let grants = sources.map(|(id, source): (_, String)| {
            http(
                id,
                &server,
                &format!("credential = {{ {source}, header = 'x-api-key', prefix = 'Bearer ' }}"),
            )
        });
        let mut run = world
            .worker(&["--detach", "--name", "w", &policy(world, &grants.concat())], "sleep 600");
        run.env("MODEL_KEY", format!("{secret}-env")).run().ok();

        let look =
            "curl -si -H 'x-api-key: mine' $A/bad-key $B/bad-key $C/bad-key; immure grants --json
                    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true";
        let seen = world.exec("w", look).ok();
        assert_eq!(seen.matches("bad: Bearer ****").count(), 3);
        assert!(!seen.contains(&secret), "{seen}");
        let sent: Vec<_> = server.requests().iter().filter_map(|r| r.header("x-api-key")).collect();
        assert_eq!(
            sent,
            ["env", "file", "command"].map(|source| format!("Bearer {secret}-{source}"))
        );
        assert_eq!(processes_with(&secret), [0; 0]);

        let search = |dir: &std::path::Path| {
            world.command("grep").args(["-rlsD", "skip", &secret]).arg(dir).run().stdout
        };
        assert_eq!(search(&world.state), "");
        world.cli("stop w").ok();
        assert_eq!(search(&world.state), "");
        assert_ne!(search(&world.outside), "", "the same search finds the secret where it is");
    });
}

#[test]
fn a_missing_credential_is_refused_before_the_worker_starts() {
    once(|world| {
        let server = Server::web();
        for (source, words) in [
            ("env = 'MODEL_KEY'", "export MODEL_KEY"),
            ("command = ['false']", "exited with status 1"),
            ("command = ['true']", "is empty"),
            (r"command = ['printf', 'a\nX-Injected: b']", "line break"),
        ] {
            let grant =
                http("model", &server, &format!("credential = {{ {source}, header = 'k' }}"));
            let ran = world.sh(&[&policy(world, &grant)], "echo started");
            ran.refused(&["model", words]);
            assert_eq!(ran.stdout, "");
        }
    });
}

#[test]
fn a_grant_added_mid_run_takes_its_variable_from_the_shell_that_adds_it() {
    once(|world| {
        let server = Server::web();
        start(world, "");
        let grant = http("model", &server, "credential = { env = 'LATER', header = 'x-api-key' }");
        let file = world.write(world.outside.join("grant.toml"), grant);
        let mut add = world.immure(["grant", "w", "--file", file.to_str().unwrap()]);
        add.run().refused(&["LATER"]);
        add.env("LATER", "sk-given-later").run().exits(0).says("http://127.0.0.1:");
        assert_eq!(
            world.exec("w", "curl -s $(immure grants | grep -o 'http://127.0.0.1:[0-9]*')").ok(),
            "hello"
        );
        assert_eq!(server.requests()[0].header("x-api-key").unwrap(), "sk-given-later");

        world.cli("revoke w model").ok();
        let port = world.cli("grant w --again model --json").json()[0]["port"].clone();
        world.exec("w", &format!("curl -s http://127.0.0.1:{port}/")).ok();
        assert_eq!(server.requests()[1].header("x-api-key").unwrap(), "sk-given-later");
    });
}

#[test]
fn stop_does_not_wait_for_a_credential_that_is_being_fetched() {
    once(|world| {
        let (server, marker) = (Server::web(), format!("600.{}", free_port()));
        start(world, "");
        let slow = format!("credential = {{ command = ['sleep', '{marker}'], header = 'k' }}");
        let file = world.write(world.outside.join("grant.toml"), http("model", &server, &slow));
        let fetching = || processes_with(&format!("sleep {marker}"));
        std::thread::scope(|threads| {
            let grant = threads.spawn(|| world.cli(&format!("grant w --file {}", file.display())));
            eventually("the command runs", || !fetching().is_empty());
            world.cli("stop w").ok();
            grant.join().unwrap().exits(125).says("has ended");
        });
        assert_eq!(fetching(), [0; 0]);
    });
}
