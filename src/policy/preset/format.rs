//! A preset as it is written, and where presets are found.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::gateway::Gateway;
use super::left_out::LeftOut;
use super::model::Model;
use crate::base::{Context, ErrorKind, Result};
use crate::policy::document::{self, InvalidValue};
use crate::policy::file::SettingsFile;
use crate::policy::grant::HostRule;
use crate::policy::trust::{self, Consent};
use crate::policy::validate::{is_variable_name, require};

pub const BUILT_IN: [(&str, &str); 4] = [
    ("claude", include_str!("../../../presets/claude.toml")),
    ("codex", include_str!("../../../presets/codex.toml")),
    ("gemini", include_str!("../../../presets/gemini.toml")),
    ("opencode", include_str!("../../../presets/opencode.toml")),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// Checked while parsing.
    #[serde(rename = "version")]
    _version: Option<u32>,
    /// The built-in preset that this one adds to.
    extends: Option<String>,
    /// A name on `PATH`, or a path.
    pub command: Option<PathBuf>,
    /// What to tell a user who lacks the command.
    pub install: Option<String>,
    /// Where the command is npm's launcher: the real executable, below a `node_modules`.
    pub native: Option<String>,
    /// A file that marks a directory, at or above the executable's, as one to mount whole.
    pub bundle: Option<String>,
    pub args: Vec<String>,
    /// Further arguments, where there is a terminal.
    pub terminal_args: Vec<String>,
    /// Hosts that the agent asks for once when it starts at a terminal, and does without.
    pub terminal_side_traffic: Vec<HostRule>,
    /// The arguments that continue the last conversation, for a `resume` or `fork` without any.
    pub continue_args: Option<Vec<String>>,
    /// The arguments that have it work on `{prompt}` without a terminal, for a batch.
    pub prompt_args: Option<Vec<String>>,
    /// The arguments of the extended preset. They are kept apart, so that its last flag takes no
    /// word of this one as a value.
    #[serde(skip)]
    pub base_args: Vec<String>,
    #[serde(skip)]
    pub base_terminal_args: Vec<String>,
    /// Mounted read-only where they exist.
    pub read: Vec<PathBuf>,
    /// Variables that move a directory of `read`, each with the usual place of that directory.
    pub moved: BTreeMap<String, PathBuf>,
    /// What the agent reads in its working directory and in those above it.
    pub instructions: Vec<String>,
    /// Whether `@PATH` in an instruction file names another.
    pub imports: Option<bool>,
    /// Settings files of the system that come in, each without the keys that are listed for it.
    pub system_settings: BTreeMap<PathBuf, Vec<String>>,
    pub left_out: LeftOut,
    /// How to use a subscription, for a user who has no key.
    pub login: Option<String>,
    /// Variables of the host, copied where they are set.
    pub pass: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Files for the home: text, or a table to write as JSON or TOML.
    pub home: toml::Table,
    /// What each granted MCP server adds to those files, with `{name}` and `{url}`.
    pub mcp: toml::Table,
    /// The model services. The first whose key is set on the host is used.
    pub model: Vec<Model>,
    pub gateway: Gateway,
}

pub fn directory(context: &Context) -> Result<PathBuf> {
    Ok(context.config_dir()?.join("presets"))
}

impl Preset {
    /// The user's preset of that name, or else the built-in one.
    pub fn find(name: &str, checkout: &Path, context: &Context) -> Result<Self> {
        let directory = directory(context)?;
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let path = directory.join(format!("{name}.toml"));
        if plain && let Some(file) = SettingsFile::read_if_present(&path, checkout)? {
            let own = file.parse(Self::check)?;
            trust::check(&file, checkout, context, Consent::Configuration)?;
            return Ok(match own.extends.as_deref().and_then(Self::built_in) {
                Some(base) => own.over(base?),
                None => own,
            });
        }
        Self::built_in(name).unwrap_or_else(|| {
            Err(ErrorKind::NotFound.error(format!("there is no preset `{name}`")).remedy(format!(
                "choose one of {}, or write NAME.toml in {}",
                built_in_names(),
                directory.display()
            )))
        })
    }

    pub fn built_in(name: &str) -> Option<Result<Self>> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(document::parse(text, Self::check).map_err(|fault| fault.explain(name)))
    }

    fn over(self, mut base: Self) -> Self {
        base.read.extend(self.read);
        base.pass.extend(self.pass);
        base.terminal_side_traffic.extend(self.terminal_side_traffic);
        base.moved.extend(self.moved);
        base.instructions.extend(self.instructions);
        base.system_settings.extend(self.system_settings);
        base.left_out.files.extend(self.left_out.files);
        base.left_out.mcp_keys.extend(self.left_out.mcp_keys);
        base.env.extend(self.env);
        merge(&mut base.home, self.home);
        merge(&mut base.mcp, self.mcp);
        Self {
            base_args: base.args,
            base_terminal_args: base.terminal_args,
            args: self.args,
            terminal_args: self.terminal_args,
            continue_args: self.continue_args.or(base.continue_args),
            prompt_args: self.prompt_args.or(base.prompt_args),
            command: self.command.or(base.command),
            imports: self.imports.or(base.imports),
            login: self.login.or(base.login),
            install: self.install.or(base.install),
            native: self.native.or(base.native),
            bundle: self.bundle.or(base.bundle),
            // A preset that names its own services has said where to go.
            gateway: if self.model.is_empty() { base.gateway } else { self.gateway },
            model: if self.model.is_empty() { base.model } else { self.model },
            ..base
        }
    }

    pub fn check(&self) -> Result<(), InvalidValue> {
        let known = |name: &str| BUILT_IN.iter().any(|(known, _)| *known == name);
        let remedy = format!("choose one of {}", built_in_names());
        let what = "`extends` names no built-in preset";
        require(self.extends.as_deref().is_none_or(known), "extends", what, &remedy)?;
        require(
            self.command.as_deref().map_or(self.extends.is_some(), |command| {
                is_rooted(command) || command.iter().count() == 1
            }),
            "command",
            "the preset has no usable `command`",
            "give a name on PATH, or a path that starts with / or ~/",
        )?;
        for (index, path) in self.read.iter().enumerate() {
            let what = format!("{} is relative", path.display());
            require(is_rooted(path), &format!("read.{index}"), &what, "start it with / or ~/")?;
        }
        for (index, name) in self.instructions.iter().enumerate() {
            let what = format!("`{name}` does not stay within a directory");
            require(
                is_below(name),
                &format!("instructions.{index}"),
                &what,
                "write it like AGENTS.md",
            )?;
        }
        let is_in_etc = |path: &PathBuf| path.strip_prefix("/etc").is_ok_and(is_below);
        require(
            self.system_settings.keys().all(is_in_etc),
            "system_settings",
            "a file is not in /etc",
            "bring it in with `read`",
        )?;
        check_variables("pass", &self.pass)?;
        check_variables("env", self.env.keys())?;
        check_home("home", &self.home)?;
        check_home("mcp", &self.mcp)?;
        self.model.iter().enumerate().try_for_each(|(index, model)| {
            check_variables(&format!("model.{index}.env"), model.env.keys())?;
            check_home(&format!("model.{index}.home"), &model.home)?;
            model.check().map_err(|error| InvalidValue::at(&format!("model.{index}"), error))
        })
    }
}

fn built_in_names() -> String {
    BUILT_IN.map(|(name, _)| name).join(", ")
}

/// Whether `path` names something below the directory that it starts at.
fn is_below<P: AsRef<Path> + ?Sized>(path: &P) -> bool {
    let mut parts = path.as_ref().components().peekable();
    parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_)))
}

fn is_rooted(path: &Path) -> bool {
    path.is_absolute() || path.starts_with("~")
}

fn check_variables<'a>(
    key: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), InvalidValue> {
    names.into_iter().try_for_each(|name| {
        let what = format!("`{name}` is not the name of a variable");
        require(is_variable_name(name), &format!("{key}.{name}"), &what, "correct it")
    })
}

fn check_home(key: &str, files: &toml::Table) -> Result<(), InvalidValue> {
    for (name, content) in files {
        let structured = content.is_table() && (name.ends_with(".json") || name.ends_with(".toml"));
        let error = if !is_below(name) {
            ErrorKind::InvalidInput
                .error(format!("`{name}` is not a path within the home"))
                .remedy("write it like \".config/agent/settings.json\"")
        } else if !content.is_str() && !structured {
            ErrorKind::InvalidInput
                .error(format!("cannot tell how to write `{name}`"))
                .remedy("give its text, or a table if its quoted name ends in .json or .toml")
        } else {
            continue;
        };
        let mut flaw = InvalidValue::at(key, error);
        flaw.key.push(name.clone());
        return Err(flaw);
    }
    Ok(())
}

/// Tables are merged key by key; any other value of `upper` replaces the one below.
pub fn merge(lower: &mut toml::Table, upper: toml::Table) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(toml::Value::Table(lower)), toml::Value::Table(upper)) => merge(lower, upper),
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}
