//! Finds the paths that git on the host would read settings from or run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::config::SYSTEM_CONFIG;
use super::config::{Config, Setting, expand, global_files, read_file, user_file};
use super::location::git_dir;
use crate::base::Context;
use crate::workspace::manifest::RepoRecord;

/// Those paths, for one repository. Every condition of an include is taken to hold, and a value
/// counts even if another overrides it: either can change with the next `git switch`.
pub struct GitExecPaths {
    pub included: Vec<PathBuf>,
    /// Directories of hooks, and programs.
    pub hooks: Vec<PathBuf>,
    /// Each setting that is a shell command, by its name.
    pub commands: Vec<(String, String)>,
    /// The names of the filters that rewrite files on their way into a commit, Git LFS apart.
    pub clean_filters: HashSet<Vec<u8>>,
    /// The attribute files outside the working tree.
    pub attributes: Vec<PathBuf>,
}

/// The settings whose value git runs, by section. `*` is every key.
const COMMANDS: [(&str, &[&str]); 22] = [
    ("alias", &["*"]),
    ("browser", &["cmd", "path"]),
    (
        "core",
        &[
            "alternaterefscommand",
            "askpass",
            "editor",
            "fsmonitor",
            "gitproxy",
            "pager",
            "sshcommand",
        ],
    ),
    ("credential", &["helper"]),
    ("diff", &["command", "external", "textconv"]),
    ("difftool", &["cmd", "path"]),
    ("filter", &["clean", "process", "smudge"]),
    ("gc", &["recentobjectshook"]),
    ("gpg", &["defaultkeycommand", "program"]),
    ("hook", &["command"]),
    ("interactive", &["difffilter"]),
    ("lfs", &["clean", "path", "smudge"]),
    ("merge", &["driver"]),
    ("mergetool", &["cmd", "path"]),
    ("pager", &["*"]),
    ("remote", &["receivepack", "uploadpack"]),
    ("sendemail", &["cccmd", "headercmd", "sendmailcmd", "tocmd"]),
    ("sequence", &["editor"]),
    ("submodule", &["update"]),
    ("tar", &["command"]),
    ("trailer", &["cmd", "command"]),
    ("uploadpack", &["packobjectshook"]),
];

impl GitExecPaths {
    /// Reads the configuration of `repo`, which lies in the checkout at `root`.
    pub fn of(repo: &RepoRecord, root: &Path, context: &Context) -> Self {
        let (worktree, common) = (repo.path.under(root), repo.common.as_path());
        let mut exec_paths = Self {
            included: Vec::new(),
            hooks: vec![common.join("hooks")],
            commands: Vec::new(),
            clean_filters: HashSet::new(),
            attributes: user_file("attributes", context).into_iter().collect(),
        };
        let mut pending = global_files(context);
        pending.extend([SYSTEM_CONFIG.into(), common.join("config")]);
        pending.extend(git_dir(&worktree).map(|own| own.join("config.worktree")));
        let mut seen = HashSet::new();
        while let Some(file) = pending.pop() {
            let base = file.parent().and_then(|dir| dir.canonicalize().ok());
            let name = file.file_name().unwrap_or_default();
            let Some(base) = base.filter(|base| seen.insert(base.join(name))) else { continue };
            let Some(Ok(config)) = read_file(&file).map(|text| Config::parse(&text)) else {
                continue;
            };
            for path in config.all("include", "path").chain(config.all("includeif", "path")) {
                let path = expand(path, &base, context);
                exec_paths.included.push(path.clone());
                pending.push(path);
            }
            let run = config.all("core", "hookspath").chain(config.all("core", "fsmonitor"));
            exec_paths.hooks.extend(run.map(|path| expand(path, &worktree, context)));
            let attributes = config.all("core", "attributesfile");
            exec_paths.attributes.extend(attributes.map(|path| expand(path, &worktree, context)));
            config.settings().iter().for_each(|setting| exec_paths.note(setting));
        }
        exec_paths.attributes.push(common.join("info/attributes"));
        exec_paths
    }

    fn note(&mut self, Setting { section, subsection, key, value }: &Setting) {
        let is_listed = |keys: &[&str]| keys == ["*"] || keys.contains(&key.as_str());
        let is_git_command = section == "alias" && !value.starts_with(b"!");
        if is_git_command || !COMMANDS.iter().any(|(name, keys)| name == section && is_listed(keys))
        {
            return;
        }
        let middle = subsection.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
        self.commands.push((format!("{section}{middle}.{key}"), value.to_string()));
        if section == "filter" && key != "smudge" {
            let name = subsection.iter().filter(|name| *name != "lfs");
            self.clean_filters.extend(name.map(|name| name.to_vec()));
        }
    }
}
