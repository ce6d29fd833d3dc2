//! Which changes wait until the user names them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gix::bstr::ByteSlice;
use serde::Deserialize;

use super::{Change, links};
use crate::workspace::git::Obeyed;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Dir, Node};
use crate::workspace::{STAGING, Workspace};

const MAX_UNASKED: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub reason: String,
    /// Naming this path, or one below it, releases the change. Naming one above does not.
    pub key: Option<RelPath>,
}

impl Hold {
    fn new(reason: impl Into<String>, key: &RelPath) -> Self {
        Self { reason: reason.into(), key: Some(key.clone()) }
    }

    pub fn for_ever(reason: &str) -> Self {
        Self { reason: reason.into(), key: None }
    }
}

#[derive(Deserialize)]
struct List {
    held: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    reason: String,
    paths: Vec<String>,
}

/// Each listed path as folded names, with its reason.
static LISTED: LazyLock<Vec<(Vec<String>, String)>> = LazyLock::new(|| {
    let list: List = toml::from_str(include_str!("held.toml")).expect("a test parses it");
    let rules = |Group { reason, paths }| {
        let names = |path: String| path.split('/').map(|name| fold(name.as_bytes())).collect();
        Vec::into_iter(paths).map(move |path| (names(path), String::clone(&reason)))
    };
    list.held.into_iter().flat_map(rules).collect()
});

/// A name as a file system that ignores case, or one shared with Windows or macOS, may read it.
fn fold(name: &[u8]) -> String {
    let visible = name.chars().filter(|c| !crate::text::misleads(*c));
    let folded: String =
        visible.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    folded.trim_end_matches(['.', ' ']).to_owned()
}

/// The hold that the list puts on `path`.
pub fn by_name(path: &RelPath) -> Option<Hold> {
    let names: Vec<String> = path.names().map(fold).collect();
    let same = |(rule, name): (&String, &String)| match rule.strip_prefix('*') {
        Some(ending) => name.ends_with(ending),
        None => rule == name,
    };
    let prefix =
        |len| path.names().take(len).fold(RelPath::default(), |above, name| above.join(name));
    (1..=names.len()).find_map(|len| {
        let ends_here = |rule: &[String]| {
            rule.len() <= len && rule.iter().rev().zip(names[..len].iter().rev()).all(same)
        };
        let (_, reason) = LISTED.iter().find(|(rule, _)| ends_here(rule))?;
        Some(Hold::new(reason, &prefix(len)))
    })
}

/// Whether `path` is a directory on the way to a listed path, so that a link there could lead to it.
fn leads_to_listed(path: &RelPath) -> bool {
    let name = fold(path.name());
    LISTED.iter().any(|(rule, _)| rule.len() > 1 && rule[0] == name)
}

/// Decides for the changes of one workspace.
pub struct Judge<'a> {
    workspace: &'a Workspace,
    checkout: Option<Dir>,
    /// Paths that this checkout has made special, by its git configuration or by a link.
    adopted: BTreeMap<RelPath, String>,
}

impl<'a> Judge<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        let checkout = Dir::open(workspace.checkout()).ok();
        Self { workspace, checkout, adopted: adopted(workspace) }
    }

    pub fn by_path(&self, path: &RelPath) -> Option<Hold> {
        let adopted =
            |at| self.adopted.get_key_value(at).map(|(key, reason)| Hold::new(reason, key));
        let withheld = |at| {
            let key = self.workspace.manifest.withheld.get(at)?;
            Some(Hold::new("the checkout's own was kept from the worker", key))
        };
        by_name(path).or_else(|| path.lineage().find_map(|at| adopted(at).or_else(|| withheld(at))))
    }

    /// Why a link at `path` to `target` is held, if it is.
    pub fn link(&self, path: &RelPath, target: &[u8]) -> Option<&'static str> {
        let trees = std::iter::once(&self.workspace.tree).chain(&self.checkout).collect::<Vec<_>>();
        match links::follow(path, target, self.workspace.checkout(), &trees) {
            None => Some("a link that may leave the tree"),
            Some(end) if by_name(&end).is_some() || leads_to_listed(path) => {
                Some("a link to or from a held-back path")
            }
            Some(_) => None,
        }
    }

    fn hold(&self, change: &Change) -> Option<Hold> {
        let path = &change.path;
        if path.as_bytes().starts_with(STAGING.as_bytes()) {
            return Some(Hold::for_ever("immure uses this name"));
        }
        let reason = match &change.new {
            Some(Node::Special) => return Some(Hold::for_ever("a socket or a device")),
            Some(Node::Fifo) => Some("a FIFO"),
            Some(Node::Link(target)) => self.link(path, &target.0),
            Some(Node::File { mode, .. }) if mode & 0o6000 != 0 => {
                Some("setuid or setgid, which is dropped")
            }
            Some(Node::File { stamp, .. }) if stamp.size > MAX_UNASKED => Some("larger than 1 GiB"),
            _ => None,
        };
        let exists = |at: &RelPath| matches!(self.workspace.tree.node_at(at), Ok(Some(_)));
        let bare = || Self::bare_repository(path, exists);
        self.by_path(path).or_else(|| reason.or_else(bare).map(|reason| Hold::new(reason, path)))
    }

    /// Why `path` is held if it is part of a bare repository, in a tree where `exists` holds. Git
    /// finds one by `HEAD` and `refs`, whatever the directory is called.
    pub fn bare_repository(
        path: &RelPath,
        exists: impl Fn(&RelPath) -> bool,
    ) -> Option<&'static str> {
        let is_repository = |dir: &RelPath| {
            let has = |name| exists(&dir.join(name));
            has("HEAD") && (has("refs") || has("commondir"))
        };
        let obeyed =
            |at: &RelPath| matches!(at.name(), b"HEAD" | b"config" | b"commondir" | b"hooks");
        [path.clone(), path.parent()]
            .iter()
            .any(|at| obeyed(at) && is_repository(&at.parent()))
            .then_some("git would take its directory for a repository")
    }

    /// Sets `hold` and `waits` on each of the sorted `changes`.
    pub fn judge(&self, changes: &mut [Change], named: &[RelPath]) {
        for change in changes.iter_mut().filter(|change| !change.implied) {
            change.hold = change.hold.take().or_else(|| self.hold(change));
            change.waits = change.hold.as_ref().is_some_and(|hold| {
                let releases =
                    |name: &RelPath, key| change.path.is_within(name) && name.is_within(key);
                !hold.key.as_ref().is_some_and(|key| named.iter().any(|name| releases(name, key)))
            });
        }
        // A directory and the file that takes its place go in together or not at all.
        let swaps: Vec<usize> =
            (0..changes.len()).filter(|at| changes[*at].swaps_directory()).collect();
        for at in swaps {
            let below = super::below(changes, &changes[at].path);
            let mut group = std::iter::once(at).chain(below.clone());
            let blocker = match changes[at].new {
                Some(Node::Dir) => changes[at].waits.then_some(at),
                _ => group.clone().find(|member| changes[*member].waits),
            };
            let Some(blocker) = blocker else { continue };
            let hold = Hold::new(
                format!("it goes with {}", changes[blocker].path),
                &changes[blocker].path,
            );
            for member in &mut group {
                if !std::mem::replace(&mut changes[member].waits, true) {
                    changes[member].hold = Some(hold.clone());
                }
            }
        }
    }
}

/// Hook directories and included files that git's configuration names, and the targets of the
/// checkout's links whose own names are listed.
fn adopted(workspace: &Workspace) -> BTreeMap<RelPath, String> {
    let (root, top) = (workspace.checkout(), RelPath::default());
    let mut found = BTreeMap::new();
    let mut adopt = |path: std::path::PathBuf, reason: String| {
        // The worker may be the one to create it, so links are resolved as far as it exists.
        let real = path.ancestors().find_map(|above| {
            Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?))
        });
        let inside = real.iter().chain([&path]).filter_map(|path| top.resolve(path, root));
        found.extend(inside.filter(|path| !path.is_root()).map(|path| (path, reason.clone())));
    };
    for repo in &workspace.manifest.repos {
        let Obeyed { included, hooks } = Obeyed::of(repo, root);
        for path in included {
            adopt(path, "git's configuration includes it".into());
        }
        for hooks in hooks {
            let links = std::fs::read_dir(&hooks).into_iter().flatten().flatten();
            let links = links.filter_map(|entry| Some(hooks.join(entry.path().read_link().ok()?)));
            links
                .chain([hooks.clone()])
                .for_each(|path| adopt(path, "git runs it as a hook".into()));
        }
    }
    for (path, entry) in &workspace.manifest.entries {
        if let Node::Link(target) = &entry.node
            && (by_name(path).is_some() || leads_to_listed(path))
        {
            adopt(
                path.parent().under(root).join(target.as_path()),
                format!("{path} is a link to it"),
            );
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(path: &str) -> Option<String> {
        Some(by_name(&RelPath::parse(path.as_bytes()).unwrap())?.key?.to_string())
    }

    #[test]
    fn the_list_matches_at_any_depth_and_in_any_case() {
        assert_eq!(key("a/b/.VSCode/tasks.json").unwrap(), "a/b/.VSCode");
        assert_eq!(key("x/.Cargo/CONFIG.toml").unwrap(), "x/.Cargo/CONFIG.toml");
        for path in
            ["Immure.TOML", "a.code-workspace", ".envrc. ", ".hu\u{17f}\u{212a}y", ".g\u{200c}it/x"]
        {
            assert!(key(path).is_some(), "{path}");
        }
    }

    #[test]
    fn ordinary_names_are_not_held() {
        for path in
            ["src/config.toml", ".gitignore", "envrc", ".github/CODEOWNERS", "a.vscode", ".cargo"]
        {
            assert_eq!(key(path), None, "{path}");
        }
    }
}
