//! `--git-push` and `--git-pr` against a real Gitea, and the commands for the other forges.

use crate::git::VERBS;
use crate::server::{Message, Server, respond};
use crate::support::{Who, World, can_confine, eventually, free_port, once};
use crate::{Service, TOKEN, certify, inside, outside, provide, receipts};

const FLAGS: [&str; 2] = ["--git-push=agent/*", "--git-pr"];
/// Gitea and ssh want a passwd entry.
const NOBODY: u32 = 65534;

#[test]
fn a_branch_is_pushed_over_https_and_ssh_and_tea_opens_one_pull_request() {
    let world = &World::with_ordinary_id(Who::User, "crun", NOBODY);
    if !can_confine() || !provide(world, "forge", &["gitea", "tea"]) {
        return;
    }
    certify(world, &[]);
    let (web, ssh, dir) = (free_port(), free_port(), world.outside.display());
    world.write(world.outside.join("app.ini"), format!("WORK_PATH = {dir}\n[server]\nPROTOCOL = https\nCERT_FILE = {dir}/server.pem\nKEY_FILE = {dir}/server.pem
HTTP_ADDR = 127.0.0.2\nHTTP_PORT = {web}\nROOT_URL = https://127.0.0.2:{web}/\nOFFLINE_MODE = true\nSTART_SSH_SERVER = true\nBUILTIN_SSH_SERVER_USER = git
SSH_DOMAIN = 127.0.0.2\nSSH_LISTEN_HOST = 127.0.0.2\nSSH_PORT = {ssh}\nSSH_SERVER_HOST_KEYS = {dir}/key\nSSH_ROOT_PATH = {dir}/ssh\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true
[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error\n"));
    let gitea = format!("gitea -c {dir}/app.ini");
    let token = outside(world, &format!("cd {dir}; ssh-keygen -qt ed25519 -N '' -f key; {gitea} migrate >&2
        {gitea} admin user create --username me --password dummy-password --email me@example.com --must-change-password=false >&2
        {gitea} admin user generate-access-token -u me --scopes all --raw")).ok();
    let _gitea = Service::start(world, ("127.0.0.2", web), &format!("exec {gitea} web"));
    let api = |rest: &str| {
        outside(world, &format!("curl -fsS --cacert {dir}/ca.pem -H 'Authorization: token {token}' https://127.0.0.2:{web}/api/v1/{rest}")).json()
    };
    api("user/repos -d name=app -d private=true");
    api(&format!("user/keys -d title=key --data-urlencode key@{dir}/key.pub"));
    outside(world, &format!("git config --global http.sslCAInfo {dir}/ca.pem; git config credential.helper store; echo https://me:{token}@127.0.0.2:{web} >~/.git-credentials
        git config core.sshCommand 'ssh -F none -i {dir}/key -o IdentityAgent=none -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no'
        git remote add origin https://127.0.0.2:{web}/me/app.git; git push -qu origin main
        tea login add --insecure --name own --url https://127.0.0.2:{web} --token {token}")).ok();
    eventually("Gitea has noticed the push", || api("repos/me/app")["empty"] == false);

    for (name, url) in [
        ("https", format!("https://127.0.0.2:{web}/me/app.git")),
        ("ssh", format!("ssh://git@127.0.0.2:{ssh}/me/app.git")),
    ] {
        outside(world, &format!("git remote set-url origin {url}")).ok();
        let open = format!("immure call pr branch=agent/{name} title=--{name} 'body=Two words'");
        let script = format!("{VERBS} git fetch -q; git switch -qc agent/{name}; change {name}; refused -f HEAD:main
            if {open}; then exit 9; fi; git push -qu origin HEAD; if immure call pr branch=main title=No; then exit 9; fi
            {open} >&2; if {open}; then exit 9; fi; ! {{ env; cat .git/config; }} | grep {token}");
        inside(world, &FLAGS, &script)
            .says("push it first")
            .says("a pull request from agent/*")
            .says("grant_already_consumed")
            .ok();
        let newest = &api("repos/me/app/pulls?sort=newest")[0];
        assert_eq!(
            [&newest["title"], &newest["body"], &newest["head"]["ref"], &newest["base"]["ref"]],
            [&*format!("--{name}"), "Two words", &format!("agent/{name}"), "main"]
        );
    }
    assert_eq!(api("repos/me/app/pulls").as_array().unwrap().len(), 2);
}

/// Runs the real `tool` against a server that gives these answers. Returns what it was sent.
fn opens_with(
    world: &World,
    tool: &str,
    login: &str,
    answer: fn(&Message) -> &'static str,
    script: &str,
) -> Option<String> {
    provide(world, "forge", &[tool]).then_some(())?;
    let server = Server::start("127.0.0.2", Some(&certify(world, &[])), move |connection, seen| {
        loop {
            let request = Message::read(connection)?;
            seen.requests.lock().unwrap().push(request.clone());
            respond(
                connection.get_mut(),
                "200 OK\r\nContent-Type: application/json",
                answer(&request).as_bytes(),
            )?;
        }
    });
    let (host, dir) = (server.address.to_string(), world.outside.display());
    // The remote has the forge's URL, and a helper of git's leads that to a directory.
    world.write_program(
        world.home.join(".local/bin/git-remote-https"),
        format!("#!/bin/sh\nexec git remote-ext \"$1\" '%S {dir}/remote.git'"),
    );
    outside(world, &format!("git init -q --bare {dir}/remote.git; git push -q {dir}/remote.git main; git remote add origin https://{host}/me/app.git
        ln -s $(git --exec-path)/git $(git --exec-path)/git-remote-ext ~/.local/bin; {}", login.replace("HOST", &host).replace("SECRET", TOKEN))).ok();
    let mut run = crate::as_user(
        world,
        world.worker(
            &FLAGS,
            &format!("set -e; {VERBS} change a; git push -q origin HEAD:agent/a; {script}"),
        ),
    );
    run.env("SSL_CERT_FILE", world.outside.join("ca.pem"))
        .env("GIT_EXEC_PATH", world.home.join(".local/bin"));
    crate::support::Run::run(run.envs([
        ("GH_NO_UPDATE_NOTIFIER", "1"),
        ("GH_TELEMETRY", "0"),
        ("GLAB_CHECK_UPDATE", "false"),
        ("GLAB_SEND_TELEMETRY", "false"),
    ]))
    .ok();
    assert_eq!(
        receipts(world)
            .iter()
            .filter(|line| line.starts_with("call pr") && line.ends_with(" acknowledged"))
            .count(),
        1
    );
    Some(server.requests().iter().map(Message::text).collect())
}

#[test]
fn gh_opens_it_where_the_user_is_logged_in_with_gh() {
    once(|world| {
        let login = "mkdir -p ~/.config/gh; echo 'version: \"1\"' >~/.config/gh/config.yml; echo '\"HOST\": { user: me, oauth_token: SECRET }' >~/.config/gh/hosts.yml";
        let answer = |request: &Message| match request.text() {
            text if text.contains("RepositoryInfo") => {
                r#"{"data": {"repository": {"id": "1", "name": "app", "owner": {"login": "me"}, "defaultBranchRef": {"name": "main"}}}}"#
            }
            text if text.contains("createPullRequest") => {
                r#"{"data": {"createPullRequest": {"pullRequest": {"id": "2", "url": "opened"}}}}"#
            }
            _ => r#"{"data": {}}"#,
        };
        let sent = opens_with(
            world,
            "gh",
            login,
            answer,
            "immure call pr branch=agent/a title=Fix | grep opened",
        );
        assert!(
            sent.is_none_or(|sent| sent.contains(r#""headRefName":"agent/a""#)
                && sent.contains(r#""title":"Fix""#))
        );
    });
}

#[test]
fn glab_opens_it_and_no_quick_action_rides_along() {
    once(|world| {
        let login = "mkdir -p ~/.config/glab-cli; umask 077; echo 'hosts: { \"HOST\": { token: SECRET, api_host: \"HOST\" } }' >~/.config/glab-cli/config.yml";
        let answer = |_: &Message| r#"{"id": 1, "iid": 1, "http_url_to_repo": "https://127.0.0.2/me/app.git", "default_branch": "main", "path_with_namespace": "me/app", "merge_requests_enabled": true, "merge_requests_access_level": "enabled", "web_url": "opened"}"#;
        let script = "if immure call pr branch=agent/a title=Fix 'body=Done\n/merge'; then exit 9; fi; immure call pr branch=agent/a title=Fix | grep opened";
        let sent = opens_with(world, "glab", login, answer, script);
        assert!(sent.is_none_or(
            |sent| sent.contains(r#""source_branch":"agent/a""#) && !sent.contains("/merge")
        ));
    });
}
