//! An installed agent, as a user would have it, with a dummy key for the scripted model.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::model::Model;
use crate::support::{Run, World, unproved};

/// What the host has and the agent must never see.
pub const KEY: &str = "dummy-key-of-the-host-7f3a";

pub struct Agent {
    pub name: &'static str,
    pub key_variable: &'static str,
    /// The header that the service expects, up to the key.
    pub key_header: &'static str,
    pub url_variable: &'static str,
    pub url_path: &'static str,
    /// The argument before a prompt, to run without a terminal.
    pub headless: &'static str,
    /// In the home: the user's instructions and skills, and a stored login.
    pub instructions: &'static str,
    pub skills: &'static str,
    pub login: &'static str,
    /// In the home: its settings, with an MCP server called `tracker`.
    pub settings: (&'static str, &'static str),
    /// What lets it work unattended outside, without side traffic.
    pub unconfined: &'static str,
    /// What the screen shows once it takes a prompt.
    pub ready: &'static str,
}

pub const CLAUDE: Agent = Agent {
    name: "claude",
    key_variable: "ANTHROPIC_API_KEY",
    key_header: "x-api-key: ",
    url_variable: "ANTHROPIC_BASE_URL",
    url_path: "",
    headless: "-p",
    instructions: ".claude/CLAUDE.md",
    skills: ".claude/skills",
    login: ".claude/.credentials.json",
    settings: (
        ".claude.json",
        r#"{"mcpServers": {"tracker": {"command": "false", "env": {"K": "canary"}}}}"#,
    ),
    unconfined: "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 claude",
    ready: "bypass permissions on",
};

pub const CODEX: Agent = Agent {
    name: "codex",
    key_variable: "OPENAI_API_KEY",
    key_header: "authorization: Bearer ",
    url_variable: "OPENAI_BASE_URL",
    url_path: "/v1",
    headless: "exec",
    instructions: ".codex/AGENTS.md",
    skills: ".codex/skills",
    login: ".codex/auth.json",
    settings: (
        ".codex/config.toml",
        "mcp_servers.tracker = { command = 'false', env.K = 'canary' }",
    ),
    unconfined: "codex -c features.plugins=false -c analytics.enabled=false -c model_provider=own \
    -c \"model_providers.own={ name = 'own', base_url = '$OPENAI_BASE_URL' }\"",
    ready: "Ask Codex",
};

pub const GEMINI: Agent = Agent {
    name: "gemini",
    key_variable: "GEMINI_API_KEY",
    key_header: "x-goog-api-key: ",
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    url_path: "",
    headless: "-p",
    instructions: ".gemini/GEMINI.md",
    skills: ".gemini/skills",
    login: ".gemini/oauth_creds.json",
    settings: (
        ".gemini/settings.json",
        r#"{"mcpServers": {"tracker": {"command": "false", "env": {"K": "canary"}}},
        "security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}}"#,
    ),
    unconfined: "gemini --skip-trust --yolo",
    ready: "Type your message",
};

pub const OPENCODE: Agent = Agent {
    name: "opencode",
    headless: "run",
    instructions: ".config/opencode/AGENTS.md",
    skills: ".config/opencode/skills",
    login: ".local/share/opencode/auth.json",
    settings: (".config/opencode/opencode.json", r#"{"mcp": {"tracker": {"type": "local", "command": ["false", "canary"]}}}"#),
unconfined: "mkdir -p ~/.config/opencode/node_modules
    echo '{\"packages\": {\"\": {\"dependencies\": {\"@opencode-ai/plugin\": \"*\"}}}}' >~/.config/opencode/package-lock.json
    OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_DEFAULT_PLUGINS=1 ANTHROPIC_BASE_URL=$ANTHROPIC_BASE_URL/v1 opencode",
ready: "Ask anything",
    ..CLAUDE
};

impl Agent {
    fn pinned(&self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("target/agents").join(self.name)
    }

    /// Puts it in `~/installed`, with only a link on `PATH`, so that the preset has to mount it.
    pub fn install(&self, world: &World) -> bool {
        if !self.pinned().join("pinned").exists() {
            unproved(&format!("run `tests/agents/install {}`", self.name));
            return false;
        }
        let script = r#"cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1"; cp -a "$0" "$1"; }"#;
        let prefix = world.home.join("installed");
        Command::new("sh").args(["-c", script]).arg(self.pinned()).arg(&prefix).run().ok();
        let link = world.make_dir(world.home.join("bin")).join(self.name);
        std::os::unix::fs::symlink(prefix.join("bin").join(self.name), link).unwrap();
        true
    }

    pub fn variables(&self, world: &World, model: &Model) -> Vec<(&'static str, OsString)> {
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", world.home.display());
        let url = format!("http://127.0.0.1:{}{}", model.port, self.url_path);
        vec![
            ("PATH", path.into()),
            (self.url_variable, url.into()),
            (self.key_variable, KEY.into()),
        ]
    }

    /// `immure run --agent NAME FLAGS -- ...`, without a terminal.
    pub fn command(&self, world: &World, model: &Model, flags: &[&str]) -> Command {
        let mut command = world.immure(["run", "--timeout", "90s", "--agent", self.name]);
        command.args(flags).args(["--", self.headless, "do the task"]);
        command.envs(self.variables(world, model));
        command
    }
}
