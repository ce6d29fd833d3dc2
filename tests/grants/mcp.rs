//! `--mcp`, with the protocol's reference server and its conformance suite.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{
    Ran, Run, World, eventually, free_port, on_each_engine, once, processes_with, recent_node,
};
use crate::{Service, TOKEN, as_user, inside, node_modules, outside, question, receipts};

const SERVER: &str = "@modelcontextprotocol/server-everything/dist/index.js";
/// Lists the tools, then calls each that is named, with the official client.
const CLIENT: &str = "const sdk = name => require(process.env.MODULES + '/@modelcontextprotocol/sdk/dist/cjs/client/' + name);
    (async () => {
        const client = new (sdk('index.js').Client)({ name: 'test', version: '1' });
        await client.connect(new (sdk('streamableHttp.js').StreamableHTTPClientTransport)(new URL(process.env.IMMURE_MCP_DEMO)));
        console.log((await client.listTools()).tools.map(tool => tool.name).sort().join());
        for (const name of process.argv.slice(2)) {
            const call = client.callTool({ name, arguments: { message: 'hi', a: 1, b: 2, duration: 0.2, steps: 2 } }, undefined, { onprogress: () => console.log('progress') });
            console.log(await call.then(result => result.content[0].text, error => error.message));
        }
        process.exit();
    })()";

fn configure(world: &World, server: Value) {
    world.write(
        world.home.join(".claude.json"),
        json!({ "mcpServers": { "demo": server } }).to_string(),
    );
}

/// Sets up the stdio server and the client. Returns the flags that bring the client in.
fn with_stdio(world: &World) -> Option<(std::path::PathBuf, [String; 2])> {
    let modules = node_modules(world)?;
    configure(
        world,
        json!({ "command": "node", "args": [modules.join(SERVER)], "env": { "DEMO_TOKEN": "${HOST_TOKEN}" } }),
    );
    world.write("client.js", CLIENT);
    let flags =
        [format!("--read={}", modules.display()), format!("--env=MODULES={}", modules.display())];
    Some((modules, flags))
}

fn servers(modules: &Path) -> usize {
    processes_with(modules.join(SERVER).to_str().unwrap()).len()
}

#[test]
fn a_stdio_server_runs_on_the_host_with_its_secret_and_shows_only_the_named_tools() {
    on_each_engine(|world| {
        let Some((modules, [read, env])) = with_stdio(world) else { return };
        let tools = "echo,get-env,trigger-long-running-operation";
        let ran = inside(
            world,
            &[&read, &env, &format!("--mcp=demo:{tools}")],
            "node client.js echo get-sum trigger-long-running-operation get-env",
        );
        let printed = ran.says("allow it with --mcp demo:get-sum").ok();
        assert!(
            printed.starts_with(&format!("{tools}\nEcho: hi\n"))
                && printed.contains("progress\nprogress\n"),
            "{printed}"
        );
        assert!(
            printed.contains(&format!("\"DEMO_TOKEN\": \"{}\"", "*".repeat(TOKEN.len())))
                && !printed.contains("HOST_TOKEN")
        );
        let calls =
            Vec::from_iter(receipts(world).into_iter().filter(|line| line.contains("tools/call")));
        assert_eq!(
            calls[..2],
            ["demo: tools/call echo acknowledged", "demo: tools/call get-sum grant_op_mismatch"]
        );
        assert_eq!(
            (servers(&modules), &world.inspect("last")["relay"]["uncertain"]),
            (0, &json!(0))
        );
    });
}

#[test]
fn a_call_can_be_approved_and_revoking_the_grant_ends_the_server() {
    once(|world| {
        let Some((modules, [read, env])) = with_stdio(world) else { return };
        as_user(
            world,
            world.worker(
                &["--detach", "--name=w", "--ask", &read, &env, "--mcp=demo:echo"],
                "exec sleep 600",
            ),
        )
        .run()
        .ok();
        let client = world
            .immure(["exec", "w", "--", "node", "client.js", "get-sum"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        assert_eq!(question(world)["scope"], "the tools get-sum of the MCP server demo");
        world.cli(&format!("approve {}", question(world)["id"].as_str().unwrap())).ok();
        assert_eq!(
            Ran::from(client.wait_with_output().unwrap()).ok(),
            "echo\nThe sum of 1 and 2 is 3."
        );
        eventually("the server runs", || servers(&modules) > 0);
        world.cli("revoke w mcp-demo").ok();
        assert_eq!(servers(&modules), 0);
        world.exec("w", "node client.js echo").says("grant_revoked");
    });
}

#[test]
fn the_conformance_suite_passes_through_the_relay_what_it_passes_without() {
    once(|world| {
        let (Some((modules, [read, _])), Some(node), port) =
            (with_stdio(world), recent_node(), free_port())
        else {
            return;
        };
        let prefix = node
            .ancestors()
            .nth(2)
            .filter(|prefix| !prefix.starts_with("/usr"))
            .unwrap_or(&modules);
        let flags = [&read, &format!("--read={}", prefix.display()), "--mcp=demo"];
        // The server would listen on every address.
        let on_loopback = "const net = require('net').Server.prototype, listen = net.listen; net.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }";
        world.write(world.outside.join("loopback.cjs"), on_loopback);
        let _server = Service::start(
            world,
            ("127.0.0.1", port),
            &format!(
                "PORT={port} exec node -r ./loopback.cjs {}/{SERVER} streamableHttp 2>&1",
                modules.display()
            ),
        );
        let suite = |url: &str| {
            format!(
                "cd ~; {} {}/.bin/conformance server --url {url} 2>&1 || true",
                node.display(),
                modules.display()
            )
        };
        let passed =
            |ran: Ran| {
                BTreeSet::from_iter(ran.ok().lines().filter_map(|line| {
                    Some(line.strip_prefix("✓ ")?.split(':').next()?.to_owned())
                }))
            };
        let unrelayed = outside(world, &suite(&format!("http://127.0.0.1:{port}/mcp")));
        let direct = passed(unrelayed.clone());
        assert!(direct.len() >= 10, "{unrelayed:?}");
        let stdio = passed(inside(world, &flags, &suite("$IMMURE_MCP_DEMO")));
        configure(world, json!({ "type": "http", "url": format!("http://127.0.0.1:{port}/mcp") }));
        let http = passed(inside(world, &flags, &suite("$IMMURE_MCP_DEMO")));
        assert_eq!(
            [&stdio, &http].map(|relayed| Vec::from_iter(direct.difference(relayed))),
            [[""; 0]; 2]
        );
    });
}

#[test]
fn a_server_cannot_be_a_program_that_the_worker_wrote() {
    once(|world| {
        let own = world.write_program("server.js", "#!/bin/sh");
        world.write(".mcp.json", r#"{"mcpServers": {"planted": {"command": "true"}}}"#);
        inside(world, &["--mcp=planted"], "true").refused(&["no MCP server `planted`"]);
        for server in [
            json!({ "command": own }),
            json!({ "command": "node", "args": [own] }),
            json!({ "command": "npx", "args": ["-y", "--prefix", world.checkout, "server"] }),
            json!({ "command": "npx", "args": ["tsx", own] }),
            json!({ "command": "env", "args": ["uv", "run", "--with", "mcp", "mcp", "run", own] }),
            json!({ "command": "sh", "args": ["-c", format!("cd '{}' && node server.js", world.checkout.display())] }),
            json!({ "command": "node", "args": ["server.js"], "cwd": world.checkout }),
            json!({ "command": "python3", "args": ["-m", "server"], "env": { "PYTHONPATH": world.checkout } }),
        ] {
            configure(world, server);
            inside(world, &["--mcp=demo"], "true").refused(&["is not safe to run on the host"]);
        }
        // A relative path starts in an empty directory.
        configure(world, json!({ "command": "node", "args": ["server.js"] }));
        let ping = r#"curl -s -H 'Content-Type: application/json' -d '{"jsonrpc": "2.0", "id": 1, "method": "ping"}' $IMMURE_MCP_DEMO"#;
        assert!(
            inside(world, &["--mcp=demo"], ping).ok().contains("the server exited with status 1")
        );
    });
}

#[test]
fn the_users_own_limits_on_a_server_hold_and_its_other_secrets_are_redacted() {
    once(|world| {
        let Some((modules, [read, env])) = with_stdio(world) else { return };
        let settings = format!(
            "[mcp_servers.demo]\ncommand = 'node'\nargs = [{:?}]\nenv.DATABASE_URL = 'postgres://me:canary-0123@db/app'\n",
            modules.join(SERVER)
        );
        let run = |more: &str| {
            world.write(world.home.join(".claude.json"), "{}");
            world.write(world.home.join(".codex/config.toml"), format!("{settings}{more}"));
            inside(
                world,
                &[&read, &env, "--mcp=demo:echo", "--mcp=demo:get-env,get-sum"],
                "node client.js get-env echo",
            )
        };
        let printed = run("disabled_tools = ['echo']").ok();
        assert!(
            printed.starts_with("get-env,get-sum\n")
                && printed.contains("me:***********@db")
                && printed.contains("turn that tool off"),
            "{printed}"
        );
        run("enabled = false").refused(&["turned off"]);
        run("broken =").refused(&[".codex/config.toml", "cannot be parsed"]);
    });
}
