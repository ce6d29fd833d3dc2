//! Matches paths against `held.toml`, the list of files that host tools load by themselves.

use std::sync::LazyLock;

use gix::bstr::ByteSlice;
use serde::Deserialize;

use crate::base::text;
use crate::workspace::path::RelPath;

#[derive(Deserialize)]
pub struct List {
    /// Settings files of the user's, relative to the home directory.
    pub user_settings: Vec<String>,
    held: Vec<Group>,
}

#[derive(Deserialize)]
pub struct Group {
    pub reason: String,
    /// Whether the scripts that these files name are held back too.
    #[serde(default)]
    pub names_programs: bool,
    paths: Vec<String>,
}

pub static LIST: LazyLock<List> =
    LazyLock::new(|| toml::from_str(include_str!("held.toml")).expect("a test parses it"));

/// Each listed path as folded names, with its group.
static RULES: LazyLock<Vec<(Vec<String>, &Group)>> = LazyLock::new(|| {
    let names = |path: &String| path.split('/').map(|name| fold(name.as_bytes())).collect();
    let rules = |group: &'static Group| group.paths.iter().map(move |path| (names(path), group));
    LIST.held.iter().flat_map(rules).collect()
});

/// A name as a file system that ignores case, or one shared with Windows or macOS, may read it.
fn fold(name: &[u8]) -> String {
    let visible = name.chars().filter(|c| !text::misleads(*c));
    let folded: String =
        visible.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    folded.trim_end_matches(['.', ' ']).to_owned()
}

/// The listed path that is `path` or lies above it, with its group.
pub fn find(path: &RelPath) -> Option<(RelPath, &'static Group)> {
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
        let (_, group) = RULES.iter().find(|(rule, _)| ends_here(rule))?;
        Some((prefix(len), *group))
    })
}

/// Whether `path` is a directory on the way to a listed path, so that a link there could lead to it.
pub fn leads_to_listed(path: &RelPath) -> bool {
    let name = fold(path.name());
    RULES.iter().any(|(rule, _)| rule.len() > 1 && rule[0] == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(path: &str) -> Option<String> {
        Some(find(&RelPath::parse(path.as_bytes()).unwrap())?.0.to_string())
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
