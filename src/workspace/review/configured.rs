//! The paths that this checkout's and this user's configuration make a host tool run or obey.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::listed::{self, LIST};
use super::programs::Programs;
use crate::base::dirs::entries;
use crate::base::text;
use crate::workspace::git::GitExecPaths;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::Node;

/// How far below a project's directory settings are looked for, as in `.kiro/settings/mcp.json`.
const MAX_SETTINGS_DEPTH: usize = 3;
/// The settings that are not searched. A debugger's name the project's own source, which runs only
/// when the user asks.
const NOT_READ: [&str; 4] = ["launch.json", "debug.json", "node_modules", "worktrees"];

/// The configured paths, each with the reason to hold it back.
#[derive(Default)]
pub struct Configured {
    /// Held with all that lies below them.
    pub trees: BTreeMap<RelPath, String>,
    /// Files that a command in some settings names.
    pub programs: BTreeMap<RelPath, String>,
}

impl Configured {
    pub fn of(workspace: &Workspace) -> Self {
        let (root, home) = (workspace.checkout(), workspace.context.home().ok());
        let (mut trees, mut programs) = (Vec::new(), Programs::new(root, home));
        let mut projects = BTreeSet::from([RelPath::default()]);
        for repo in &workspace.manifest.repos {
            let (exec_paths, worktree) =
                (GitExecPaths::of(repo, root, &workspace.context), repo.path.under(root));
            projects.insert(repo.path.clone());
            let included = exec_paths.included.into_iter();
            trees.extend(included.map(|path| (path, "git's configuration includes it".into())));
            for (setting, command) in &exec_paths.commands {
                let reason = format!("git runs it as {}", text::escape(setting));
                programs.add_command(command, &[&worktree], &reason);
            }
            for hooks in exec_paths.hooks {
                let scripts = entries(&hooks);
                scripts.iter().for_each(|script| programs.read_file(script, &worktree));
                let targets =
                    scripts.iter().filter_map(|link| Some(hooks.join(link.read_link().ok()?)));
                let held = targets.chain([hooks.clone()]);
                trees.extend(held.map(|path| (path, "git runs it as a hook".into())));
            }
        }
        for (path, entry) in &workspace.manifest.entries {
            let is_listed = || listed::find(path).is_some() || listed::leads_to_listed(path);
            if let Node::Link(target) = &entry.node
                && is_listed()
            {
                let target = path.parent().under(root).join(target.as_path());
                trees.push((target, format!("{path} is a link to it")));
            }
        }
        for path in workspace.manifest.entries.keys().chain(&workspace.manifest.landmarks) {
            if path.name().starts_with(b".")
                && (listed::find(path).is_some() || listed::leads_to_listed(path))
                && listed::find(&path.parent()).is_none()
            {
                projects.insert(path.parent());
            }
        }
        for project in &projects {
            read_settings(&mut programs, &project.under(root), &RelPath::default());
        }
        for file in
            home.iter().flat_map(|home| LIST.user_settings.iter().map(|file| home.join(file)))
        {
            programs.read_file(&file, root);
        }
        Self { trees: inside(root, trees), programs: inside(root, programs.found) }
    }
}

/// Reads the listed settings and hook scripts in the directory `dir` of `project`.
fn read_settings(programs: &mut Programs, project: &Path, dir: &RelPath) {
    for file in entries(&dir.under(project)) {
        let name = file.file_name().unwrap_or_default();
        let path = dir.join(name.as_encoded_bytes());
        let is_wanted = match listed::find(&path) {
            Some((_, group)) => group.names_programs && !NOT_READ.iter().any(|skip| name == *skip),
            None => listed::leads_to_listed(&path) && file.is_dir(),
        };
        if is_wanted && !file.is_dir() {
            programs.read_file(&file, project);
        } else if is_wanted && path.names().count() < MAX_SETTINGS_DEPTH {
            read_settings(programs, project, &path);
        }
    }
}

/// Those of the host's `paths` that lead into the checkout, by their text or through links.
fn inside(
    root: &Path,
    paths: impl IntoIterator<Item = (PathBuf, String)>,
) -> BTreeMap<RelPath, String> {
    let mut found = BTreeMap::new();
    for (path, reason) in paths {
        // The worker may be the one to create it, so links are resolved as far as it exists.
        let real = path.ancestors().find_map(|above| {
            Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?))
        });
        let within =
            real.iter().chain([&path]).filter_map(|path| RelPath::default().resolve(path, root));
        found.extend(within.filter(|path| !path.is_root()).map(|path| (path, reason.clone())));
    }
    found
}
