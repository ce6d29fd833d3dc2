use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

/// A host with a home, a checkout and a `bin` on `PATH`.
struct Host {
    _top: tempfile::TempDir,
    root: PathBuf,
    checkout: PathBuf,
    policy: Policy,
}

impl Host {
    fn with(command: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().canonicalize().unwrap();
        let checkout = root.join("a \"{key}\" checkout");
        fs::create_dir(&checkout).unwrap();
        let host = Self { _top: top, root, checkout, policy: Policy::default() };
        host.file(&format!("bin/{command}"), "\x7fELF");
        host
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(self.root.join(target), path).unwrap();
    }

    fn prepare(&self, name: &str, args: &[&str], set: &[(&str, &str)]) -> Result<PreparedAgent> {
        let variables = |wanted: &str| match wanted {
            "PATH" => Some(self.root.join("bin").into()),
            _ => set.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.into()),
        };
        let context = PresetInputs {
            home: &self.root.join("home"),
            checkout: &self.checkout,
            home_at: &self.root.join("home"),
            workspace: &self.checkout,
            cwd: &self.checkout,
            interactive: false,
            has_mounts: true,
            policy: &self.policy,
            mcp_servers: &[],
        };
        let args: Vec<OsString> = args.iter().map(OsString::from).collect();
        let mut prepared =
            Preset::built_in(name).unwrap()?.prepare(name, &args, &context, &variables)?;
        prepared.fill("http://127.0.0.1:1", &Default::default(), "a \"grant\"\n");
        Ok(prepared)
    }

    fn mounts(&self, prepared: &PreparedAgent) -> Vec<String> {
        let short = |path: &Path| path.strip_prefix(&self.root).unwrap().display().to_string();
        let line = |(source, target): &(PathBuf, PathBuf)| match source == target {
            true => short(source),
            false => format!("{} at {}", short(source), short(target)),
        };
        prepared.mounts.iter().map(line).collect()
    }
}

const KEYS: [(&str, &str); 3] =
    [("ANTHROPIC_API_KEY", "s3cret"), ("OPENAI_API_KEY", "s3cret"), ("GEMINI_API_KEY", "s3cret")];

fn home_file(prepared: &PreparedAgent, name: &str) -> String {
    let (_, bytes) = prepared.home_files.iter().find(|(path, _)| path == Path::new(name)).unwrap();
    String::from_utf8(bytes.clone()).unwrap()
}

#[test]
fn every_preset_keeps_the_key_outside_and_asks_for_a_missing_one() {
    for (name, _) in BUILT_IN {
        let host = Host::with(name);
        let prepared = host.prepare(name, &[], &KEYS).unwrap();
        let files = prepared.home_files.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes));
        let all = format!("{prepared:?}{}", files.collect::<String>());
        assert!(!all.contains("s3cret") && !all.contains(MODEL_URL), "{all}");
        assert!(all.contains(PLACEHOLDER_KEY) && all.contains("http://127.0.0.1:1"), "{all}");
        assert_eq!(prepared.grants[0].id(), "model");
        let error = host.prepare(name, &[], &[]).unwrap_err().to_string();
        assert!(error.contains("_API_KEY=..."), "{error}");
    }
}

#[test]
fn any_checkout_path_and_any_argument_stay_as_they_are() {
    let host = Host::with("claude");
    let given = ["--dangerously-skip-permissions", "{model_url} {key}"];
    let prepared = host.prepare("claude", &given, &KEYS).unwrap();
    assert_eq!(prepared.argv[2..], given);
    let state: serde_json::Value = home_file(&prepared, ".claude.json").parse().unwrap();
    assert_eq!(state["projects"][host.checkout.to_str().unwrap()]["hasTrustDialogAccepted"], true);
}

#[test]
fn the_hosts_base_url_is_the_upstream_whatever_its_path() {
    let host = Host::with("codex");
    for (own, inside, scope) in [
        ("http://gw.test/v1/", "1/v1\"", "GET /v1/models at http://gw.test"),
        ("http://gw.test", "1/v1\"", "GET /v1/models at http://gw.test"),
        ("http://gw.test/a/v1", "1/v1\"", "GET /v1/models at http://gw.test/a"),
        ("http://gw.test/openai", ":1\"", "GET /models at http://gw.test/openai"),
    ] {
        let prepared = host.prepare("codex", &[], &[KEYS[1], ("OPENAI_BASE_URL", own)]).unwrap();
        assert!(home_file(&prepared, ".codex/config.toml").contains(inside), "{own}");
        assert!(
            prepared.grants[0].kind.terms().scope().ends_with(scope),
            "{}",
            prepared.grants[0].kind.terms().scope()
        );
    }
    let error = host.prepare("codex", &[], &[KEYS[1], ("OPENAI_BASE_URL", "gw.test")]).unwrap_err();
    assert!(error.to_string().contains("OPENAI_BASE_URL"), "{error}");
}

#[test]
fn a_policys_own_model_grant_needs_no_key() {
    let mut host = Host::with("claude");
    for (kind, pointed) in [
        ("'http'\nurl = 'https://a.test'\nurl_env = 'URL'\nallow = []", true),
        ("'tunnel'\nhosts = []", false),
    ] {
        host.policy =
            Policy::from_toml(&format!("[[grant]]\nid = 'model'\nkind = {kind}")).unwrap();
        let prepared = host.prepare("claude", &[], &[]).unwrap();
        assert!(prepared.grants.is_empty());
        assert_eq!(prepared.env.contains_key("ANTHROPIC_BASE_URL"), pointed);
    }
}

#[test]
fn instructions_come_in_through_links_but_not_through_the_checkout() {
    let host = Host::with("claude");
    for name in ["CLAUDE.md", ".credentials.json", "commands/a.md", "skills/own/SKILL.md"] {
        host.file(&format!("home/.claude/{name}"), "");
    }
    host.link(
        "home/.claude/skills/shared",
        host.file("dotfiles/shared/SKILL.md", "").parent().unwrap(),
    );
    host.link("home/.claude/skills/dangling", "nowhere");
    symlink(host.root.join("dotfiles"), host.checkout.join("planted")).unwrap();
    host.link("home/.claude/agents", host.checkout.join("planted"));
    assert_eq!(
        host.mounts(&host.prepare("claude", &[], &KEYS).unwrap()),
        [
            "bin/claude",
            "home/.claude/CLAUDE.md",
            "home/.claude/skills/own",
            "dotfiles/shared at home/.claude/skills/shared",
            "home/.claude/commands",
        ]
    );
}

#[test]
fn a_script_brings_its_interpreter_its_package_and_what_that_depends_on() {
    let host = Host::with("node");
    let script =
        host.file("lib/node_modules/@a/cli/dist/cli.js", "#!/usr/bin/env -S node --flag\n");
    let manifest = r#"{"dependencies": {"dep": "1", "absent": "1", "../../home": "1"}}"#;
    host.file("lib/node_modules/@a/cli/package.json", manifest);
    host.file("lib/node_modules/dep/package.json", r#"{"dependencies": {"@a/cli": "1"}}"#);
    host.file("lib/node_modules/unrelated/package.json", "{}");
    host.file("home/secret", "");
    let launcher = "exec node \"$basedir/../lib/node_modules/@a/cli/dist/cli.js\" \"$@\"";
    host.file("bin/gemini", &format!("#!/bin/sh\n{launcher}\n"));
    let prepared = host.prepare("gemini", &[], &KEYS).unwrap();
    assert_eq!(prepared.argv[..3], [host.root.join("bin/node"), "--flag".into(), script]);
    assert_eq!(
        host.mounts(&prepared),
        ["bin/node", "lib/node_modules/@a/cli", "lib/node_modules/dep"]
    );
}

#[test]
fn an_agent_that_the_checkout_supplies_chooses_no_mount() {
    let host = Host::with("other");
    symlink(host.file("home/private", ""), host.checkout.join("claude")).unwrap();
    host.link("bin/claude", host.checkout.join("claude"));
    assert_eq!(host.prepare("claude", &[], &KEYS).unwrap().mounts, []);
}

#[test]
fn a_missing_agent_is_named_with_the_way_to_install_it() {
    let error = Host::with("other").prepare("codex", &[], &KEYS).unwrap_err().to_string();
    assert!(error.contains("npm install -g @openai/codex"), "{error}");
}
