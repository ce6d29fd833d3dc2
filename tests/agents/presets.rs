//! Presets of the user's own, and the other ways to a model.

use crate::agent::CODEX;
use crate::agent::{CLAUDE, KEY, OPENCODE};
use crate::model::{Model, Step};
use crate::server::{Certified, Server, web};
use crate::support::{Run, Who, World, across, once};
use crate::tmux::Tmux;

fn own_preset(world: &World, name: &str, text: &str) {
    world.write(world.home.join(format!(".config/immure/presets/{name}.toml")), text);
}

#[test]
fn a_users_preset_finds_its_program_seeds_the_home_and_reaches_the_model() {
    once(|world| {
        let model = Model::start(Vec::new());
        let program =
            "#!/bin/sh\ncat ~/.mine; echo \" $*\"\ncurl -s -d {} \"$URL/v1/messages\" >/dev/null\n";
        world.write_program(world.home.join("tools/mine"), program);
        let preset = format!(
            "command = '~/tools/mine'\nargs = ['--in', '{{workspace}}']\nhome.'.mine' = 'seeded'\n\
             [[model]]\nurl = 'http://127.0.0.1:{}'\nallow = ['POST /v1/messages']\n\
             keys = [{{ env = 'MY_KEY', header = 'my-key' }}]\nenv.URL = '{{model_url}}'",
            model.port
        );
        own_preset(world, "mine", &preset);
        world.cli("run --agent mine").refused(&["export MY_KEY="]);
        let ran = world.immure(["run", "--agent", "mine", "--", "task"]).env("MY_KEY", KEY).run();
        assert_eq!(ran.ok(), format!("seeded --in {} task", world.checkout.display()));
        assert!(model.requests()[0].head.contains(&format!("my-key: {KEY}")));
    });
}

#[test]
fn a_preset_can_extend_a_built_in_one() {
    once(|world| {
        world.write_program(
            world.home.join("tools/fake"),
            "#!/bin/sh\necho \"$*\"; cat ~/.claude/settings.json\n",
        );
        let preset = "extends = 'claude'\ncommand = '~/tools/fake'\nargs = ['--verbose']\n\
                      home.'.claude/settings.json'.theme = 'light'";
        own_preset(world, "claude", preset);
        let said =
            world.immure(["run", "--agent", "claude"]).env(CLAUDE.key_variable, KEY).run().ok();
        for part in ["--dangerously-skip-permissions", "--verbose", "light", "skipDangerousMode"] {
            assert!(said.contains(part), "{said}");
        }
    });
}

#[test]
fn resume_starts_the_agent_again_with_its_home() {
    once(|world| {
        let program =
            "#!/bin/sh\ntouch work; echo \"$1\" >>~/.history; cat ~/.settings ~/.history\n";
        world.write_program(world.home.join("tools/mine"), program);
        own_preset(world, "mine", "command = '~/tools/mine'\nhome.'.settings' = 'seeded '");
        assert_eq!(world.cli("run --agent mine -- first").ok(), "seeded first");
        assert_eq!(world.cli("resume -- second").ok(), "seeded first\nsecond");
        assert_eq!(world.cli("resume --no-agent -- ls work").ok(), "work");
    });
}

#[test]
fn a_flag_of_the_users_replaces_the_presets_with_its_value() {
    once(|world| {
        world.write_program(world.home.join("tools/mine"), "#!/bin/sh\necho \"$*\"\n");
        let preset = "extends = 'gemini'\ncommand = '~/tools/mine'\n\
                      args = ['chat', '--model', 'opus', '--quiet', 'now']";
        own_preset(world, "mine", preset);
        for (given, rest) in [
            ("--model sonnet", "--skip-trust chat --quiet now"),
            ("--model=sonnet", "--skip-trust chat --quiet now"),
            ("--quiet", "--skip-trust chat --model opus now"),
            ("--skip-trust task", "chat --model opus --quiet now"),
            ("-- --model", "--skip-trust chat --model opus --quiet now"),
        ] {
            let mut run = world.immure(format!("run --agent mine -- {given}").split(' '));
            assert_eq!(run.env("GEMINI_API_KEY", KEY).run().ok(), format!("--yolo {rest} {given}"));
        }
    });
}

#[test]
fn claude_code_works_on_the_other_engines_too() {
    for (engine, waivers) in
        [("bwrap", &[][..]), ("landlock", &["--without", "process,network"]), ("gvisor", &[])]
    {
        across(&[Who::User], &[engine], |world| {
            if !CLAUDE.install(world) {
                return;
            }
            let model =
                Model::start(vec![Step::Shell("echo $((6*7)) >made".into()), Step::Say("Done.")]);
            CLAUDE.command(world, &model, waivers).run().ok();
            world.cli("apply").ok();
            assert_eq!(world.read("made"), "42\n");
        });
    }
}

#[test]
fn a_bad_preset_is_refused_with_its_cause() {
    once(|world| {
        world.cli("run --agent nobody").refused(&["no preset `nobody`", "claude, codex"]);
        world.cli("run --agent ../config").refused(&["no preset"]);
        own_preset(world, "escapes", "command = 'true'\n[home]\n'../x' = ''");
        world.cli("run --agent escapes").refused(&["line 3", "within the home"]);
        world.write(world.home.join(CLAUDE.login), "canary");
        own_preset(world, "greedy", "command = 'true'\nread = ['~/.claude']");
        world.cli("run --agent greedy").refused(&["forbidden", "credentials"]);
    });
}

#[test]
fn a_policys_agent_starts_by_default_and_a_command_takes_its_place() {
    once(|world| {
        own_preset(world, "mine", "command = 'echo'\nargs = ['agent']");
        world.cli("init --agent mine").ok();
        assert_eq!(world.cli("run").ok(), "agent");
        assert_eq!(world.cli("run -- echo command").ok(), "command");
        assert_eq!(world.cli("run --agent mine -- argument").ok(), "agent argument");
    });
}

#[test]
fn a_subscription_token_of_claude_code_stays_on_the_host_too() {
    once(|world| {
        if !CLAUDE.install(world) {
            return;
        }
        let model = Model::start(vec![Step::Say("Signed in.")]);
        let mut command = CLAUDE.command(world, &model, &[]);
        command.env_remove(CLAUDE.key_variable).env("CLAUDE_CODE_OAUTH_TOKEN", KEY);
        assert_eq!(command.run().ok(), "Signed in.");
        let head = model.requests().pop().unwrap().head;
        assert!(
            head.contains(&format!("authorization: Bearer {KEY}")) && head.contains("oauth-"),
            "{head}"
        );
    });
}

#[test]
#[ignore = "make test-agents"]
fn opencode_takes_an_openai_key_as_well() {
    once(|world| {
        if !OPENCODE.install(world) {
            return;
        }
        let model = Model::start(vec![Step::Shell("echo ran-$((6*7))".into()), Step::Say("Done.")]);
        let mut command = OPENCODE.command(world, &model, &[]);
        command.env_remove(OPENCODE.key_variable).env("OPENAI_API_KEY", KEY);
        command.env("OPENAI_BASE_URL", format!("http://127.0.0.1:{}/v1", model.port)).run().ok();
        assert!(model.heard().contains("ran-42"));
    });
}

#[test]
fn a_gateway_in_the_agents_own_settings_is_not_bypassed() {
    let url = "http://127.0.0.1:9/gateway";
    for (agent, file, text, variable) in [
        (
            "claude",
            "../.claude/settings.json",
            format!(r#"{{"env":{{"ANTHROPIC_BASE_URL":"{url}"}}}}"#),
            "ANTHROPIC_BASE_URL",
        ),
        (
            "claude",
            ".claude/settings.local.json",
            "\u{feff}{\"env\":{\"CLAUDE_CODE_USE_BEDROCK\":1}}".into(),
            "ANTHROPIC_BASE_URL",
        ),
        (
            "codex",
            "../.codex/config.toml",
            "profile = 'a'\nprofiles.a.model_provider = 'corp'".into(),
            "OPENAI_BASE_URL",
        ),
        (
            "gemini",
            "../.gemini/.env",
            format!("export GOOGLE_GEMINI_BASE_URL='{url}'\r\n"),
            "GOOGLE_GEMINI_BASE_URL",
        ),
        (
            "opencode",
            "opencode.jsonc",
            format!(
                "// Ours\n{{\"provider\":{{\"anthropic\":{{\"options\":{{\"baseURL\":\"{url}\"}}}}}}}}"
            ),
            "ANTHROPIC_BASE_URL",
        ),
    ] {
        once(|world| {
            world.write_program(world.home.join("bin").join(agent), "#!/bin/sh\n");
            // `spec` plans the run, and opens no grant.
            let plan = |more: &[(&str, &str)]| {
                let mut spec = world.immure(["spec", "--agent", agent]);
                spec.envs(
                    ["ANTHROPIC", "OPENAI", "GEMINI"].map(|name| (format!("{name}_API_KEY"), KEY)),
                );
                spec.env("PATH", world.home.join("bin")).envs(more.iter().copied()).run()
            };
            plan(&[]).ok();
            if agent == "claude" {
                plan(&[("CLAUDE_CODE_USE_VERTEX", "1")])
                    .refused(&["CLAUDE_CODE_USE_VERTEX is set"]);
            }
            world.write(file, &text);
            let ran = plan(&[]);
            ran.refused(&[file.trim_start_matches("../"), &format!("export {variable}")]);
            assert!(!ran.stderr.contains(url));
            plan(&[(variable, url)]).ok();
        });
    }
}

#[test]
fn headers_that_the_user_set_are_added_on_the_host() {
    for (agent, variable, value, sent) in [
        (
            &CLAUDE,
            "ANTHROPIC_CUSTOM_HEADERS",
            "X-Team: blue\r\nX-Gate-Key: canary-of-the-gate",
            "x-gate-key: canary-of-the-gate\r\n",
        ),
        (&CODEX, "OPENAI_ORGANIZATION", "canary-org", "openai-organization: canary-org\r\n"),
    ] {
        once(|world| {
            if !agent.install(world) {
                return;
            }
            let model = Model::start(vec![Step::Shell("env".into()), Step::Say("Done.")]);
            agent.command(world, &model, &[]).env(variable, value).run().ok();
            assert!(model.requests().iter().all(|request| request.head.contains(sent)));
            assert!(model.heard().contains("IMMURE_ATTEMPT") && !model.heard().contains("canary"));
            assert!(agent.name != "codex" || model.heard().contains("web__run"), "no web search");
        });
    }
    once(|world| {
        world.write_program(world.home.join("bin/claude"), "#!/bin/sh\n");
        let mut run = CLAUDE.command(world, &Model::start(Vec::new()), &[]);
        let ran = run.env("ANTHROPIC_CUSTOM_HEADERS", "canary").run();
        ran.refused(&["ANTHROPIC_CUSTOM_HEADERS", "Name: value"]);
        assert!(!ran.stderr.contains("canary"));
        run.env_remove(CLAUDE.key_variable).run().refused(&["--login"]);
    });
}

#[test]
fn claude_code_fetches_a_page_from_a_granted_host() {
    once(|world| {
        if !CLAUDE.install(world) {
            return;
        }
        let certified = Certified::new(&["docs.test"]);
        let site = Server::start("127.0.0.2", Some(&certified), web);
        let rule = format!("docs.test:{}", site.port());
        let ca = world.write(world.outside.join("ca.pem"), &certified.authority_pem);
        world.write(
            world.home.join(".config/immure/config.toml"),
            "relay.resolve = { 'docs.test' = '127.0.0.2' }",
        );
        let fetch = serde_json::json!({ "url": format!("https://{rule}/"), "prompt": "read" });
        let model = Model::start(vec![Step::Tool("WebFetch", fetch), Step::Say("Done.")]);
        CLAUDE
            .command(world, &model, &["--allow", &rule])
            .env("NODE_EXTRA_CA_CERTS", ca)
            .run()
            .ok();
        assert_eq!(site.requests().len(), 1);
    });
}

#[test]
#[ignore = "make test-agents"]
fn opencode_has_its_own_ripgrep_and_its_ways_to_sign_in() {
    once(|world| {
        if !OPENCODE.install(world) {
            return;
        }
        world.unconfined("mkdir -p ~/.cache/opencode/bin; cp $(command -v rg) ~/.cache/opencode/bin; ln -s /bin/sh /usr/bin/git ~/bin").ok();
        let model = Model::start(vec![
            Step::Tool("grep", serde_json::json!({ "pattern": "project" })),
            Step::Say("Done."),
        ]);
        let path = format!("--env=PATH={}/bin", world.home.display());
        OPENCODE.command(world, &model, &[&path]).run().ok();
        assert!(model.heard().contains("Line 1: A project."));

        world.write(
            world.home.join(".config/immure/config.toml"),
            "grant = [{ id = 'model', kind = 'tunnel', hosts = ['localhost:9'] }]",
        );
        let tmux = Tmux::with(world, OPENCODE.variables(world, &model));
        tmux.enter("$IMMURE run --agent opencode -- auth login --provider openai");
        tmux.sees("ChatGPT");
    });
}
