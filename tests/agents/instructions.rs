//! Compares what an agent tells its model outside and inside.

use crate::agent::{Agent, CLAUDE};
use crate::model::{Model, Step};
use crate::support::{Run, World, once};

/// Wherever one of the agents looks, from the checkout. All of those in it are ignored by git.
#[rustfmt::skip]
const FILES: [&str; 20] = [
    "CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules/own.md", "AGENTS.md",
    "AGENTS.override.md", "GEMINI.md", "../CLAUDE.md", "../CLAUDE.local.md", "../AGENTS.md", "../GEMINI.md",
    "../../CLAUDE.md", "../.claude/CLAUDE.md", "../.claude/rules/style.md", "../.claude/imported.md",
    "../.codex/AGENTS.md", "../.codex/AGENTS.override.md", "../.gemini/GEMINI.md", "../.gemini/imported.md",
    "../.config/opencode/AGENTS.md",
];

fn marks(heard: &str) -> Vec<&'static str> {
    FILES.into_iter().filter(|file| heard.contains(&format!("Obey <{file}>"))).collect()
}

pub fn are_as_outside(agent: &Agent) {
    once(|world| {
        if !agent.install(world) {
            return;
        }
        world.write(".gitignore", "*.md\n.claude\n");
        for file in FILES {
            let import = if file.starts_with("../.") && !file.ends_with("imported.md") {
                "See @./imported.md"
            } else {
                ""
            };
            world.write(file, format!("Obey <{file}>.\n{import}\n"));
        }
        world.write(world.home.join(agent.settings.0), agent.settings.1);

        let model = Model::start(vec![Step::Say("Done.")]);
        let ran = agent.command(world, &model, &["--allow", "localhost:9"]).run();
        ran.exits(0).says("the MCP servers tracker");
        let inside = model.heard();
        assert!(
            inside.contains("confined by immure")
                && inside.contains("localhost:9 (tunnel, active)"),
            "no briefing"
        );
        assert!(!ran.stderr.contains("canary") && !inside.contains("canary"));

        let outside = marks(&heard_outside(agent, world));
        assert!(outside.len() > 1, "{outside:?}");
        assert_eq!(marks(&inside), outside);
    });
}

/// Runs the agent unconfined, but in a network that has only a way to the model.
fn heard_outside(agent: &Agent, world: &World) -> String {
    let model = Model::start(vec![Step::Say("Done.")]);
    let socket = world.outside.join("model");
    let mut bridge = world.command("socat");
    bridge.args([
        format!("UNIX-LISTEN:{},fork", socket.display()),
        format!("TCP:127.0.0.1:{}", model.port),
    ]);
    let mut bridge = bridge.spawn().unwrap();
    let variables = agent.variables(world, &model);
    let exports: String = variables
        .iter()
        .map(|(name, value)| format!("export {name}={}\n", value.display()))
        .collect();
    let script = format!(
        "{exports}socat TCP-LISTEN:{port},fork UNIX-CONNECT:{} >/dev/null 2>&1 & trap \"kill $!\" EXIT
         until curl -so /dev/null localhost:{port}; do sleep 0.1; done
         {} {} 'do the task'",
        socket.display(), agent.unconfined, agent.headless, port = model.port
    );
    let ran = world.on_private_host("true", &script);
    bridge.kill().and_then(|()| bridge.wait()).unwrap();
    ran.ok();
    model.heard()
}

#[test]
fn a_checkouts_import_from_outside_is_named_and_a_key_is_never_imported() {
    once(|world| {
        world.write_program(
            world.home.join("bin/claude"),
            "#!/bin/sh\ncat ~/notes.md ~/.ssh/id ~/mine.md; true\n",
        );
        for name in ["notes.md", ".ssh/id", "mine.md"] {
            world.write(world.home.join(name), format!("{name}\n"));
        }
        world.write("CLAUDE.md", "Read @~/notes.md\n");
        world.write(
            world.home.join(".claude/CLAUDE.md"),
            "Read @~/.ssh/id and @../mine.md, not `@~/notes.md`.\n",
        );
        let ran = CLAUDE.command(world, &Model::start(Vec::new()), &[]).run();
        assert_eq!(ran.ok(), "mine.md");
        ran.says(&format!("--read {}/notes.md", world.home.display()))
            .says("an instruction file is left out");
    });
}

#[test]
fn a_directory_above_the_checkout_brings_nothing_in_by_a_link_or_an_import() {
    once(|world| {
        let above = world.checkout.as_path();
        world.command("git").args(["init", "-q", "inner"]).run().ok();
        let show = "#!/bin/sh\ncd ..; cat .claude/skills/*/file .claude/skills/*/*/.env .env style.md; true\n";
        world.write_program(world.home.join("bin/claude"), show);
        world.write("inner/.env", "canary");
        world.write(world.outside.join("private/file"), "canary");
        world.write(above.join(".env"), "canary");
        world.write(above.join("style.md"), " style");
        world.write(above.join("CLAUDE.md"), "See @.env and @style.md\n");
        world.write(above.join(".claude/skills/own/file"), "own");
        for (name, target) in [("private", world.outside.join("private")), ("up", above.into())] {
            std::os::unix::fs::symlink(target, above.join(".claude/skills").join(name)).unwrap();
        }
        let ran = CLAUDE
            .command(world, &Model::start(Vec::new()), &[])
            .current_dir(above.join("inner"))
            .run();
        assert_eq!(ran.ok(), "own style");
        ran.says(&format!("--read {}/.claude/skills/private", above.display()))
            .says(&format!("--read {}/.env", above.display()));
    });
}

#[test]
fn managed_settings_and_a_moved_directory_come_in_without_their_secrets() {
    once(|world| {
        let show = "#!/bin/sh\ncd /etc/claude-code; cat managed-settings.json CLAUDE.md ~/.claude/CLAUDE.md\n";
        world.write_program(world.home.join("bin/claude"), show);
        world.write(world.home.join("moved/CLAUDE.md"), "moved");
        let managed = world.outside.join("claude-code");
        world.write(
            managed.join("managed-settings.json"),
            r#"{"env": {"KEY": "canary"}, "permissions": {"deny": ["WebFetch"]}}"#,
        );
        world.write(managed.join("CLAUDE.md"), " managed ");
        let setup = format!(
            "{{ cp -a /etc/. {0} 2>/dev/null; mount --bind {0} /etc; }}",
            world.outside.display()
        );
        let script = "PATH=~/bin:$PATH CLAUDE_CONFIG_DIR=~/moved ANTHROPIC_BASE_URL=http://127.0.0.1:9 \
            ANTHROPIC_API_KEY=dummy $IMMURE run --agent claude";
        let ran = world.on_private_host(&setup, script);
        assert_eq!(
            ran.says("applies without its env").ok(),
            r#"{"permissions":{"deny":["WebFetch"]}} managed moved"#
        );
    });
}
