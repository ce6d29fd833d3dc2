//! Claude Code and Codex with a budget, an MCP server and a subscription's login.

use base64::Engine;
use serde_json::json;

use crate::agent::{Agent, CLAUDE, CODEX};
use crate::model::{Model, Step};
use crate::support::{Run, World, installed, once};

fn for_both(test: impl Fn(&World, &Agent)) {
    for agent in [CLAUDE, CODEX] {
        once(|world| {
            if agent.install(world) {
                test(world, &agent);
            }
        });
    }
}

#[test]
fn tokens_are_shown_for_every_run_and_a_spent_budget_ends_it_without_retries() {
    for_both(|world, agent| {
        let script = || {
            Model::start(vec![
                Step::Shell("true".into()),
                Step::Shell("touch late".into()),
                Step::Say("Done."),
            ])
        };
        agent.command(world, &script(), &[]).run().says("the model used 6 tokens").ok();
        assert!(world.cli("receipts last").ok().contains("2 tokens"));
        let model = script();
        let ran = agent.command(world, &model, &["--budget=2"]).run();
        assert!(
            ran.says("grant_already_consumed").status == 1 && !model.heard().contains("touch late"),
            "{ran:?}"
        );
    });
}

#[test]
fn the_preset_wires_in_an_mcp_server_with_only_its_named_tools() {
    let Some(tools) = installed("node-tools") else { return };
    for_both(|world, agent| {
        let modules = world.outside.join("node_modules");
        world.give(&tools.join("node_modules"), &modules);
        let server = modules.join("@modelcontextprotocol/server-everything/dist/index.js");
        let (settings, step) = match agent.name {
            "claude" => (
                json!({ "mcpServers": { "demo": { "command": "node", "args": [server] } } })
                    .to_string(),
                Step::Tool("mcp__demo__get-sum", json!({ "a": 20, "b": 22 })),
            ),
            _ => (
                format!("mcp_servers.demo = {{ command = 'node', args = [{server:?}] }}"),
                Step::Script(
                    "text(ALL_TOOLS.map(tool => tool.name).join()); text(await tools.mcp__demo__get_sum({ a: 20, b: 22 }));",
                ),
            ),
        };
        world.write(world.home.join(agent.settings.0), settings);
        let model = Model::start(vec![Step::Shell("sleep 2".into()), step, Step::Say("Done.")]);
        let ran = agent.command(world, &model, &["--mcp=demo:get-sum"]).run();
        assert!(
            model.heard().contains("The sum of 20 and 22 is 42")
                && !model.heard().contains("mcp__demo__echo"),
            "{ran:?}"
        );
        assert!(!ran.stderr.contains("refused") && ran.status == 0, "{ran:?}");
    });
}

#[test]
fn a_login_is_offered_used_on_the_host_and_never_renewed() {
    for_both(|world, agent| {
        let store = |seconds: i64| {
            let token = format!(
                "eyJ.{}.access",
                base64::prelude::BASE64_URL_SAFE_NO_PAD
                    .encode(json!({ "exp": seconds }).to_string())
            );
            let login = match agent.name {
                "claude" => {
                    json!({ "claudeAiOauth": { "accessToken": token, "refreshToken": "refresh-canary", "expiresAt": seconds * 1000 } })
                }
                _ => {
                    json!({ "tokens": { "access_token": token, "refresh_token": "refresh-canary", "account_id": "account-1" } })
                }
            };
            (world.write(world.home.join(agent.login), login.to_string()), login.to_string(), token)
        };
        let model = Model::start(vec![
            Step::Shell("env; cat ~/.claude/.credentials.json ~/.codex/auth.json".into()),
            Step::Say("Done."),
        ]);
        let run = |flags| agent.command(world, &model, flags).env_remove(agent.key_variable).run();
        run(&[]).refused(&["--login"]);
        run(&["--login"]).refused(&["there is no login", "on the host"]);
        store(1);
        run(&["--login"]).refused(&["has expired", "on the host"]);
        let (file, stored, token) = store(4_000_000_000);
        world.write(world.home.join(".config/immure/config.toml"), "login = true");
        run(&[]).ok();
        let head = model.requests().pop().unwrap().head;
        let vendor = if agent.name == "claude" {
            "oauth-2025-04-20"
        } else {
            "chatgpt-account-id: account-1"
        };
        assert!(
            head.contains(&format!("authorization: Bearer {token}")) && head.contains(vendor),
            "{head}"
        );
        assert!(
            model.heard().contains("IMMURE_ATTEMPT")
                && !model.heard().contains(&token)
                && !model.heard().contains("refresh-canary")
        );
        assert_eq!(world.read(file), stored);
    });
}
