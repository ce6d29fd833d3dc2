//! `git` grants: fetches from one remote, and pushes to some of its branches.

use super::pattern::NamePattern;
use super::table::GrantTable;
use super::terms::{self, Terms};

pub const DEFAULT_REMOTE: &str = "origin";

#[derive(Debug, Clone, PartialEq)]
pub struct GitGrant {
    pub remote: String,
    pub branches: Vec<NamePattern>,
    pub tags: Vec<NamePattern>,
    pub force: bool,
    pub delete: bool,
    /// Held-back files and directories that commits may touch, from the top of the repository.
    pub paths: Vec<String>,
}

impl GitGrant {
    /// A grant for new commits on `branches`, and for nothing else.
    pub fn new(remote: &str, branches: Vec<NamePattern>) -> Self {
        let (tags, paths) = Default::default();
        Self { remote: remote.into(), branches, tags, force: false, delete: false, paths }
    }

    /// Whether `name`, such as `refs/heads/main`, may be pushed to.
    pub fn covers_ref(&self, name: &str) -> bool {
        [("refs/heads/", &self.branches), ("refs/tags/", &self.tags)].iter().any(
            |(prefix, patterns)| {
                name.strip_prefix(prefix)
                    .is_some_and(|name| patterns.iter().any(|one| one.matches(name)))
            },
        )
    }

    pub fn covers_path(&self, path: &str) -> bool {
        let is_within = |named: &String| std::path::Path::new(path).starts_with(named);
        self.paths.iter().any(is_within)
    }
}

pub fn check_remote(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(is_plain) {
        true => Ok(()),
        false => Err("`remote` is a name that `git remote` lists, and not a URL".into()),
    }
}

impl Terms for GitGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        Ok(Self {
            remote: table.remote.take().unwrap_or(DEFAULT_REMOTE.into()),
            branches: table
                .branches
                .take()
                .ok_or("`branches` is missing; [] allows only fetching")?,
            tags: table.tags.take().unwrap_or_default(),
            force: table.force.take().unwrap_or_default(),
            delete: table.delete.take().unwrap_or_default(),
            paths: table.paths.take().unwrap_or_default(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self { remote, branches, tags, force, delete, paths } = self.clone();
        (table.remote, table.branches, table.tags) = (Some(remote), Some(branches), Some(tags));
        (table.force, table.delete, table.paths) = (Some(force), Some(delete), Some(paths));
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |path: &&String| {
            !path.contains('*')
                && path
                    .trim_end_matches('/')
                    .split('/')
                    .all(|name| !matches!(name, "" | "." | ".."))
        };
        match self.paths.iter().find(|path| !is_plain(path)) {
            Some(path) => {
                Err(format!("write `{path}` as a file or directory like .github/workflows"))
            }
            None => check_remote(&self.remote),
        }
    }

    fn scope(&self) -> String {
        let listed =
            |what: &str, names: String| (names != "nothing").then(|| format!("{what} {names}"));
        let parts = [
            Some(format!("fetch from {}", self.remote)),
            listed("push to the branches", terms::list(&self.branches)),
            listed("push the tags", terms::list(&self.tags)),
            self.force.then(|| "force".into()),
            self.delete.then(|| "delete".into()),
            listed("change", terms::list(&self.paths)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}
