//! Finds the files of the checkout that a command in some tool's settings would run.
//!
//! A command is not parsed as a shell would parse it. Every word in it that could be a path to a
//! program counts, so an error here holds back too much, not too little.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::{settings, text};
use crate::workspace::git::read_file;

/// Bounds the work that a checkout's settings can cause.
const MAX_FILES_READ: usize = 1024;
const MAX_WORDS: usize = 100_000;
/// In lower case. A key that ends in one of these holds a command, its arguments or a program.
const COMMAND_KEYS: [&str; 21] = [
    "args",
    "arguments",
    "authrefresh",
    "bash",
    "cmd",
    "command",
    "commands",
    "credentialexport",
    "entry",
    "exec",
    "executable",
    "extensions",
    "helper",
    "notify",
    "path",
    "plugin",
    "plugins",
    "powershell",
    "run",
    "script",
    "source",
];
/// Files that a command can only read.
const DATA_EXTENSIONS: [&str; 13] = [
    "css", "csv", "html", "json", "jsonc", "lock", "log", "md", "rst", "toml", "txt", "yaml", "yml",
];
const INTERPRETERS: [&str; 13] = [
    "bash", "bun", "dash", "deno", "fish", "node", "perl", "php", "python", "ruby", "sh", "source",
    "zsh",
];
/// What can lead from a name in a command to the file that runs.
const MODULE_ENDINGS: [&str; 4] = [".js", "/index.js", ".py", "/__main__.py"];

pub struct Programs<'a> {
    root: &'a Path,
    home: Option<&'a Path>,
    read: HashSet<PathBuf>,
    /// Each possible program, with the reason to hold it back.
    pub found: BTreeMap<PathBuf, String>,
}

impl<'a> Programs<'a> {
    pub fn new(root: &'a Path, home: Option<&'a Path>) -> Self {
        Self { root, home, read: HashSet::new(), found: BTreeMap::new() }
    }

    /// Takes in the commands of a settings file or a shell script, which run in `cwd`.
    pub fn read_file(&mut self, file: &Path, cwd: &Path) {
        let extension = file.extension().and_then(|text| text.to_str()).unwrap_or_default();
        let is_structured =
            matches!(extension, "json" | "jsonc" | "toml" | "code-workspace" | "sublime-project");
        let is_yaml = matches!(extension, "yaml" | "yml");
        let is_shell = matches!(extension, "" | "sh" | "bash" | "zsh" | "local");
        if !(is_structured || is_yaml || is_shell) || self.read.len() >= MAX_FILES_READ {
            return;
        }
        let Some(bytes) = read_file(file).filter(|_| self.read.insert(file.into())) else { return };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut commands = Vec::new();
        match is_structured.then(|| settings::parse(file, &bytes)) {
            Some(Ok(settings)) => structured_commands(&settings, false, &mut commands),
            None if is_yaml => commands.extend(yaml_commands(&text).map(str::to_owned)),
            _ if text.contains('\0') => {}
            // Settings that do not parse here may still parse in their own tool.
            _ => commands.extend(
                text.lines().filter(|line| !line.trim_start().starts_with('#')).map(str::to_owned),
            ),
        }
        let shown = file.strip_prefix(self.root).unwrap_or(file);
        let reason = format!("{} runs it", text::escape(shown));
        let own_directory = file.parent().unwrap_or(cwd);
        for command in commands {
            self.add_command(&command, &[cwd, self.root, own_directory], &reason);
        }
    }

    /// Takes in one shell command. Its relative paths may start at any of `bases`.
    pub fn add_command(&mut self, command: &str, bases: &[&Path], reason: &str) {
        for name in names_in(command) {
            if self.found.len() >= MAX_WORDS {
                return;
            }
            let in_home =
                name.strip_prefix("~/").zip(self.home).map(|(rest, home)| home.join(rest));
            // A variable or a substitution before a slash most often gives one of the bases.
            let relative = bases.iter().map(|base| base.join(name.trim_start_matches('/')));
            let absolute = name.starts_with('/').then(|| PathBuf::from(&name));
            for path in relative.chain(absolute).chain(in_home) {
                let is_new = !self.found.contains_key(&path);
                if is_new {
                    self.found.insert(path.clone(), reason.to_owned());
                    if path.starts_with(self.root) {
                        self.read_file(&path, bases[0]);
                    }
                }
            }
        }
    }
}

/// The words and quoted strings of `command` that could name a program.
fn names_in(command: &str) -> Vec<String> {
    let unquoted = command.replace(['"', '\''], "");
    let words = unquoted.split(|c: char| c.is_whitespace() || ";|&()<>=,`![]".contains(c));
    let (mut names, mut previous, mut follows_interpreter) = (Vec::new(), "", false);
    let mut add = |name: &str, is_run: bool| {
        match Path::new(name).extension().and_then(|text| text.to_str()) {
            Some(extension) if DATA_EXTENSIONS.contains(&extension) => return,
            Some(_) => {}
            // Any other bare word is a subcommand, or a program on PATH.
            None if name.is_empty() || !(is_run || name.contains('/')) => return,
            None => names.extend(MODULE_ENDINGS.map(|ending| format!("{name}{ending}"))),
        }
        names.push(name.to_owned());
    };
    for word in words.filter(|word| !word.is_empty()) {
        match std::mem::replace(&mut previous, word) {
            "-m" => add(&word.replace('.', "/"), true),
            _ => add(without_variables(word), follows_interpreter),
        }
        let program = word.rsplit('/').next().unwrap_or(word);
        let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        follows_interpreter = word == "."
            || INTERPRETERS.contains(&unversioned)
            || (follows_interpreter && word.starts_with('-'));
    }
    command.split(['"', '\'']).for_each(|quoted| add(without_variables(quoted), false));
    names
}

/// What follows the last variable in `word`, as `/tools/run` in `${workspaceFolder}/tools/run`.
fn without_variables(word: &str) -> &str {
    let word = word.trim().trim_start_matches("file://");
    match word.rsplit_once('$') {
        Some((_, variable)) => variable.find('/').map_or("", |slash| &variable[slash..]),
        None => word,
    }
}

fn is_command_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    COMMAND_KEYS.iter().any(|ending| key.ends_with(ending))
}

/// Collects the strings at or below a command key. A `command` and its `args` make one as well.
fn structured_commands(value: &Value, is_command: bool, commands: &mut Vec<String>) {
    let joined = |list: &Value| {
        let words = list.as_array().into_iter().flatten().filter_map(Value::as_str);
        words.collect::<Vec<_>>().join(" ")
    };
    match value {
        Value::String(text) if is_command => commands.push(text.clone()),
        Value::Array(items) => {
            commands.extend(is_command.then(|| joined(value)));
            items.iter().for_each(|item| structured_commands(item, is_command, commands));
        }
        Value::Object(table) => {
            let program = value["command"].as_str();
            commands.extend(program.map(|program| format!("{program} {}", joined(&value["args"]))));
            for (key, value) in table {
                structured_commands(value, is_command || is_command_key(key), commands);
            }
        }
        _ => {}
    }
}

/// The lines at or below a command key, by their indentation.
fn yaml_commands(text: &str) -> impl Iterator<Item = &str> {
    let mut key_column = None;
    text.lines().filter_map(move |line| {
        let content = line.trim_start_matches([' ', '-']);
        let column = line.len() - content.len();
        if content.is_empty() || content.starts_with('#') {
            return None;
        } else if key_column.is_some_and(|key| column > key) {
            return Some(content);
        }
        let command = content.split_once(':').filter(|(key, _)| is_command_key(key));
        key_column = command.map(|_| column);
        command.map(|(_, value)| value)
    })
}
