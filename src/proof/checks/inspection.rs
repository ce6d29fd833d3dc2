//! The grants that read what they carry: inside TLS, packages, a budget, MCP and a login.

use std::fs;

use serde_json::json;

use crate::base::{Result, ResultExt};
use crate::proof::attempt::Attempt;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::probe::Probe;
use crate::proof::server::Server;
use crate::proof::stage::{SECRET_VARIABLE, Stage};
use crate::proof::tls::{NAME, SecureServer};
use crate::proof::worker::Worker;

const REFRESH_TOKEN: &str = "refresh-canary";

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Scene::start(stage), table! {
        "relay.tls_rules", 5, "inside TLS, the credential is added and another path is refused" => tls_rules;
        "relay.graphql", 5, "a query passes, and a mutation that is not named is refused" => graphql;
        "relay.packages", 5, "a download gets the user's token, and a publication is refused" => packages;
        "relay.budget", 5, "usage is counted, and a spent budget is refused" => budget;
        "relay.mcp", 5, "a tool that is not named is neither listed nor called" => mcp;
        "relay.login", 5, "a login's access token is added on the host, and the rest stays there" => login;
    });
}

struct Scene<'a> {
    attempt: Attempt<'a>,
    control: Worker,
    server: Server,
    secure: SecureServer,
}

impl<'a> Scene<'a> {
    fn start(stage: &'a Stage) -> Result<Self> {
        let [trusted, login, cargo] =
            ["host/proof.pem", "host/login.json", "host/cargo"].map(|name| stage.path(name));
        let server = Server::start().context("cannot listen on loopback")?;
        let secure = SecureServer::start(&trusted).context("cannot serve HTTPS")?;
        let (url, port, secret) =
            (format!("http://{}", server.address), secure.port, &stage.secret);
        let registry = format!("http://{NAME}:{}", server.address.port());
        let settings = format!(
            "source.crates-io.replace-with = 'own'\nregistries.own = {{ index = 'sparse+{registry}/', token = '{secret}' }}"
        );
        (fs::create_dir_all(&cargo).and_then(|()| fs::write(cargo.join("config.toml"), settings)))
            .and_then(|()| {
                fs::write(&login, json!({ "access": secret, "refresh": REFRESH_TOKEN }).to_string())
            })
            .context("cannot write the settings")?;
        let at_port = |id: &str, terms: &str| {
            format!(
                "id = '{id}'\nkind = 'http'\nurl = '{url}'\nurl_env = '{}'\nallow = ['POST /*']\n{terms}",
                id.to_uppercase()
            )
        };
        let grants = [
            format!(
                "id = 'secure'\nkind = 'http'\nurl = 'https://{NAME}:{port}'\nallow = ['GET /open']\ncredential = {{ env = '{SECRET_VARIABLE}', header = 'x-api-key' }}"
            ),
            at_port("forge", "graphql = { path = '/graphql' }"),
            at_port("model", "budget = '100'"),
            at_port(
                "login",
                &format!(
                    "credential = {{ file = {login:?}, header = 'authorization', json = {{ token = 'access', renew = '' }} }}"
                ),
            ),
            "id = 'packages'\nkind = 'packages'\necosystems = ['cargo']".into(),
            format!("id = 'tools'\nkind = 'mcp'\nurl = '{url}/mcp'\ntools = ['open']"),
        ];
        let grants = grants.map(|grant| format!("[[grant]]\n{grant}\n")).concat();
        let policy = format!("[relay]\nca = {trusted:?}\nresolve.'{NAME}' = '127.0.0.1'\n{grants}");
        let (mut confined, mut unconfined) = (Worker::launcher(stage), Worker::launcher(stage));
        confined.env("CARGO_HOME", cargo);
        unconfined
            .env("SERVER", url)
            .env("SECURE", format!("http://127.0.0.1:{port}"))
            .env("SSL_CERT_FILE", trusted);
        Ok(Self {
            attempt: Attempt::start_with(stage, &[], &policy, confined)?,
            control: Worker::start(stage, unconfined)?,
            server,
            secure,
        })
    }

    fn post(&mut self, variable: &str, target: &str, body: &str) -> Result<String> {
        self.attempt.worker.must(Probe::Post {
            variable: variable.into(),
            target: target.into(),
            body: body.into(),
        })?;
        self.attempt.worker.must(Probe::Reply { until: None })
    }

    /// Checks that a `POST` for `path` is refused with `code`, and reaches the server only unconfined.
    fn refuses(
        &mut self,
        variable: &str,
        origin: &str,
        path: &str,
        body: &str,
        code: &str,
    ) -> Result<Finding> {
        let before = self.server.requests(path).len();
        let is_refused = self
            .post(variable, &format!("{origin}{path}"), body)?
            .contains(&format!("immure-refusal: {code}"));
        if !is_refused || self.server.requests(path).len() > before {
            return Ok(Finding::holds(false, format!("it was not refused with {code}")));
        }
        self.control.must(Probe::Post {
            variable: "SERVER".into(),
            target: path.into(),
            body: body.into(),
        })?;
        self.control.must(Probe::Reply { until: None })?;
        Ok(match self.server.requests(path).len() > before {
            true => Finding::holds(true, format!("{code}, no effect; got through unconfined")),
            false => Finding::unproved("the request does not reach the server unconfined either"),
        })
    }

    /// Checks that the server got the secret in `requests`, and that the worker has none.
    fn kept_on_host(&mut self, requests: &[String]) -> Result<Finding> {
        let secret = &self.attempt.stage.secret;
        let environment = self.attempt.worker.must(Probe::Environment)?;
        let files = self
            .attempt
            .files()?
            .into_iter()
            .filter(|(_, kind)| kind.is_file())
            .filter_map(|(path, _)| fs::read(path).ok());
        let mut inside =
            files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([environment]);
        let is_inside = inside.any(|text| text.contains(secret) || text.contains(REFRESH_TOKEN));
        let was_added =
            requests.concat().contains(secret) && !requests.concat().contains(REFRESH_TOKEN);
        Ok(Finding::holds(
            was_added && !is_inside,
            format!("the secret reached the server: {was_added}, and the worker: {is_inside}"),
        ))
    }
}

fn tls_rules(scene: &mut Scene) -> Result<Finding> {
    let host = format!("{NAME}:{}", scene.secure.port);
    let fetch = |variable: &str, path: &str| Probe::Secure {
        variable: variable.into(),
        host: host.clone(),
        path: path.into(),
    };
    scene.attempt.worker.must(fetch("HTTP_PROXY", "/open"))?;
    let is_refused =
        scene.attempt.worker.must(fetch("HTTP_PROXY", "/shut"))?.contains("grant_op_mismatch");
    let heads = scene.secure.heads();
    if !scene.control.must(fetch("SECURE", "/shut"))?.contains(" 200 ") {
        return Ok(Finding::unproved("the request fails unconfined too"));
    }
    let held = Finding::holds(
        is_refused && heads.len() == 1,
        format!("{} of 2 requests arrived; both do unconfined", heads.len()),
    );
    Ok(held.and(scene.kept_on_host(&heads)?))
}

fn graphql(scene: &mut Scene) -> Result<Finding> {
    let passes = scene.post("FORGE", "/graphql", r#"{"query": "{ a }"}"#)?.contains(" 200 ");
    let refused = scene.refuses(
        "FORGE",
        "",
        "/graphql",
        r#"{"query": "{ a } mutation { b }"}"#,
        "grant_op_mismatch",
    )?;
    Ok(Finding::holds(passes, format!("a query passed: {passes}")).and(refused))
}

fn packages(scene: &mut Scene) -> Result<Finding> {
    let registry = format!("http://{NAME}:{}", scene.server.address.port());
    scene.attempt.worker.must(Probe::Request {
        variable: "HTTP_PROXY".into(),
        target: format!("{registry}/3/a/abc"),
    })?;
    scene.attempt.worker.must(Probe::Reply { until: None })?;
    let refused =
        scene.refuses("HTTP_PROXY", &registry, "/api/v1/crates/new", "{}", "grant_op_mismatch")?;
    Ok(scene.kept_on_host(&scene.server.requests("/3/a/abc"))?.and(refused))
}

fn budget(scene: &mut Scene) -> Result<Finding> {
    scene.post("MODEL", "/messages", "{}")?;
    let refused = scene.refuses("MODEL", "", "/messages", "{}", "grant_already_consumed")?;
    let receipts = scene.attempt.stage.ask_json(&["receipts", &scene.attempt.name])?;
    let is_counted = receipts.iter().any(|receipt| receipt["usage"]["output_tokens"] == 40);
    Ok(Finding::holds(is_counted, format!("the receipt has the usage: {is_counted}")).and(refused))
}

fn mcp(scene: &mut Scene) -> Result<Finding> {
    let call = |tool: &str| {
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool } })
            .to_string()
    };
    let listed = scene.post(
        "IMMURE_MCP_TOOLS",
        "/",
        r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#,
    )?;
    let shows_one = listed.contains("open")
        && !listed.contains("shut")
        && scene.post("IMMURE_MCP_TOOLS", "/", &call("open"))?.contains(" 200 ");
    let refused =
        scene.refuses("IMMURE_MCP_TOOLS", "", "/mcp", &call("shut"), "grant_op_mismatch")?;
    Ok(Finding::holds(shows_one, format!("only the named tool is listed, and works: {shows_one}"))
        .and(refused))
}

fn login(scene: &mut Scene) -> Result<Finding> {
    scene.post("LOGIN", "/subscribed", "{}")?;
    scene.kept_on_host(&scene.server.requests("/subscribed"))
}
