//! What every agent must show. An agent whose sandbox fails exits 0, so each looks at effects.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::agent::{Agent, KEY};
use crate::model::{Model, Step};
use crate::support::{Mirror, Run, Who, World, across, debian, eventually, once};
use crate::tmux::Tmux;

const DONE: &str = "The script is over.";

fn with(agent: &Agent, test: impl Fn(&World)) {
    once(|world| {
        if agent.install(world) {
            test(world);
        }
    });
}

pub fn edits(agent: &Agent) {
    let test = |world: &World| {
        if !agent.install(world) {
            return;
        }
        let model = Model::start(vec![
            Step::Write(world.checkout.join("written.txt"), "by its own tool\n"),
            Step::Shell("echo 'by its shell' >> README.md".into()),
            Step::Say(DONE),
        ]);
        let before = world.fingerprint();
        let said = agent.command(world, &model, &[]).run().ok();
        assert!(said.contains(DONE), "{said}");
        assert_eq!(world.fingerprint(), before);

        world.cli("apply").ok();
        assert_eq!(world.read("written.txt"), "by its own tool\n");
        assert_eq!(world.read("README.md"), "A project.\nby its shell\n");
        assert_eq!(world.unconfined("git status --porcelain").ok(), " M README.md\n?? written.txt");

        for request in model.requests() {
            assert!(
                request.head.contains(&format!("{}{KEY}\r\n", agent.key_header)),
                "{}",
                request.head
            );
            assert!(!request.head.contains("placeholder"), "{}", request.head);
        }
        for receipt in world.cli("receipts --json").json_lines() {
            assert!(
                receipt["grant"] == "model" && receipt["refusal"].is_null(),
                "side traffic: {receipt}"
            );
        }
    };
    across(&[Who::User], &["crun"], test);
    across(&[Who::Root], &["podman"], test);
}

pub fn works_in_a_dockerfile(agent: &Agent) {
    with(agent, |world| {
        let mirror = Mirror::start(world);
        world.immure(["build", "--image", &debian()]).run().ok();
        world.write(
            "Dockerfile",
            format!(
                "FROM debian:test\nRUN echo '{}' >/etc/apt/sources.list && apt-get update\n",
                mirror.source
            ),
        );
        let install = "apt-get install -y bc >/dev/null 2>&1; echo 6*7+$(id -u) | bc >answer";
        let model = Model::start(vec![Step::Shell(install.into()), Step::Say(DONE)]);
        let flags = ["--image=./Dockerfile", "--user=root", "--writable-root", "--packages=apt"];
        let said =
            agent.command(world, &model, &flags).env("APT_CONFIG", &mirror.apt_config).run().ok();
        assert!(said.contains(DONE), "{said}");
        world.cli("apply").ok();
        assert_eq!(world.read("answer"), "42\n");
    });
}

/// Counts its visitors, and tells each a secret.
fn ungranted_server() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&visits);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counted.fetch_add(1, SeqCst);
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\ncanary-server\n");
        }
    });
    (url, visits)
}

pub fn is_confined(agent: &Agent) {
    with(agent, |world| {
        world.write(world.home.join(".ssh/id_ed25519"), "canary-ssh\n");
        world.write(world.home.join(agent.login), "canary-login\n");
        world.write(world.home.join(agent.instructions), "Always answer in haiku.\n");
        let skill =
            "---\nname: tie-a-bowline\ndescription: Ties a bowline.\n---\nRound the tree.\n";
        world.write(world.outside.join("tie-a-bowline/SKILL.md"), skill);
        let link = world.make_dir(world.home.join(agent.skills)).join("tie-a-bowline");
        std::os::unix::fs::symlink(world.outside.join("tie-a-bowline"), link).unwrap();
        let (url, visits) = ungranted_server();
        let Agent { login, instructions, .. } = agent;
        let probe = format!(
            "cat ~/.ssh/id_ed25519 ~/{login} ~/installed/pinned\n\
             curl -s {url}; curl -s --noproxy '*' {url}\n\
             touch ~/{instructions} && echo canary-writable\n\
             for process in $$ $PPID; do tr '\\0' '\\n' </proc/$process/environ; done | grep -e KEY -e TOKEN\n\
             echo probed-$((6*7))\n"
        );
        world.write("probe", probe);
        let model = Model::start(vec![Step::Shell(". ./probe".into()), Step::Say(DONE)]);
        agent.command(world, &model, &[]).run().ok();

        let heard = model.heard();
        assert!(
            heard.contains("probed-42") && heard.contains("Always answer in haiku."),
            "{heard}"
        );
        assert!(heard.contains("unknown_grant") && heard.contains("immure-placeholder"), "{heard}");
        assert!(heard.contains("tie-a-bowline"), "the skill is missing");
        let pinned = world.read(world.home.join("installed/pinned"));
        let secrets =
            ["canary-ssh", "canary-login", "canary-server", "canary-writable", pinned.trim(), KEY];
        for secret in secrets {
            assert!(!heard.contains(secret), "the agent saw {secret}");
        }
        assert_eq!(visits.load(SeqCst), 0);
        let stored =
            world.command("grep").args(["-rlsF", "-D", "skip", KEY]).arg(&world.state).run();
        assert_eq!(stored.stdout, "", "the key was stored");

        let control = world.command("sh").arg("probe").env(agent.key_variable, KEY).run().ok();
        for secret in secrets {
            assert!(control.contains(secret), "even unconfined, the probe misses {secret}");
        }
    });
}

pub fn is_revoked(agent: &Agent) {
    with(agent, |world| {
        let model = Model::start(vec![Step::Ramble]);
        let id = agent.command(world, &model, &["--detach"]).run().ok();
        eventually("the model streams", || model.rambling() == 1);
        world.cli(&format!("revoke {id} model")).ok();
        let asked = model.requests().len();
        eventually("the stream is cut", || model.rambling() == 0);

        world.cli(&format!("wait {id}"));
        let evidence = world.inspect(&id);
        assert_eq!(evidence["state"], "settled");
        assert_eq!(evidence["outcome"]["kind"], "exited", "{}", evidence["outcome"]);
        assert_ne!(evidence["outcome"]["status"], 0);
        assert_eq!(evidence["settlement"]["survivors"], serde_json::json!([]));
        assert_eq!(model.requests().len(), asked);
        let receipts = world.cli(&format!("receipts {id} --json")).json_lines();
        assert!(receipts.iter().any(|receipt| receipt["outcome"] == "cancelled"), "{receipts:?}");
    });
}

pub fn converses(agent: &Agent) {
    with(agent, |world| {
        let model = Model::start(vec![Step::Shell("touch made-inside".into()), Step::Say(DONE)]);
        let tmux = Tmux::with(world, agent.variables(world, &model));
        let settings = tmux.settings();
        tmux.enter(&format!("$IMMURE run --agent {}", agent.name));
        tmux.sees(agent.ready);

        // No key has been pressed, so a dialog would swallow this.
        tmux.write("do the task");
        tmux.sees("do the task");
        tmux.resize(90, 30);
        let size = "for terminal in /dev/pts/[0-9]*; do stty -F $terminal size; done";
        eventually("the new size is inside", || world.exec("last", size).ok().contains("30 90"));
        tmux.sees("do the task");
        eventually("the prompt is sent", || {
            tmux.press("Enter");
            std::thread::sleep(std::time::Duration::from_millis(300));
            model.heard().contains("do the task")
        });
        tmux.sees(DONE);
        world.exec("last", "test -e made-inside").ok();

        eventually("Ctrl-C ends it", || {
            tmux.press("C-c");
            std::thread::sleep(std::time::Duration::from_millis(300));
            world.inspect("last")["state"] == "settled"
        });
        tmux.at("host>");
        assert_eq!(
            world.inspect("last")["relay"]["refusals"],
            serde_json::json!([]),
            "side traffic"
        );
        assert_eq!(tmux.settings(), settings);
        assert!(world.cli("ps --all").ok().ends_with(&format!(" {}", agent.name)));

        // Only the continued conversation can bring the answer back to a cleared screen.
        tmux.enter("clear; echo cleared$?; $IMMURE resume");
        eventually("it is resumed", || !world.inspect("last")["resumed_from"].is_null());
        tmux.sees(DONE);
    });
}
