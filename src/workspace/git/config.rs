//! Reading git's configuration, and choosing the part of it that the worker may have.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gix::bstr::{BString, ByteSlice};
use gix::config::file::{Metadata, includes, init};

use crate::base::text::without_credentials;
use crate::base::{Context, Result, ResultExt};
use crate::workspace::RelPath;
use crate::workspace::manifest::Format;
use crate::workspace::tree::Dir;

/// The settings that the worker gets. None names a program or holds a credential, URLs aside.
const PASSED: [(&str, &[&str]); 9] = [
    (
        "core",
        &[
            "filemode",
            "autocrlf",
            "safecrlf",
            "eol",
            "symlinks",
            "quotepath",
            "whitespace",
            "commentchar",
            "sparsecheckout",
            "sparsecheckoutcone",
        ],
    ),
    ("index", &["sparse"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("merge", &["conflictstyle"]),
    ("remote", &["url", "fetch", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge"]),
    ("submodule", &["url", "active"]),
];

/// The worker's Git LFS settings. Without them the filter would write hooks and a version, which
/// would look like work.
const LFS: &str = "\
[lfs]
\trepositoryformatversion = 0
[filter \"lfs\"]
\tclean = git -c core.hooksPath=/dev/null lfs clean -- %f
\tsmudge = git -c core.hooksPath=/dev/null lfs smudge -- %f
";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Setting {
    pub section: String,
    pub subsection: Option<BString>,
    pub key: String,
    pub value: BString,
}

/// Settings in the order that git reads them, so the last one counts.
#[derive(Debug, Clone, Default)]
pub struct Config(Vec<Setting>);

impl Config {
    /// Reads the user's own files, with their includes.
    pub fn global(git_dir: &Path, context: &Context) -> Self {
        let options = following_includes(git_dir, None, context);
        let mut config = Self::default();
        for path in global_files(context) {
            let Ok(mut bytes) = std::fs::read(&path) else { continue };
            let origin = Metadata::from(gix::config::Source::User).at(path);
            if let Ok(file) = gix::config::File::from_bytes_owned(&mut bytes, origin, options) {
                config.extend(&file);
            }
        }
        config
    }

    /// Adds the name and the address that git would use in the worktree whose git directory is
    /// `own`. They are all that is taken from a file that the checkout's configuration includes.
    pub(super) fn resolve_identity(
        &mut self,
        own: &Path,
        local: &[PathBuf],
        branch: Option<&RelPath>,
        context: &Context,
    ) {
        let system =
            context.variable("GIT_CONFIG_NOSYSTEM").is_none().then(|| SYSTEM_CONFIG.into());
        let mut all = gix::config::File::default();
        for path in system.into_iter().chain(global_files(context)).chain(local.iter().cloned()) {
            let Some(bytes) = read_file(&path) else { continue };
            let origin = Metadata::from(gix::config::Source::User).at(path);
            if let Ok(file) =
                gix::config::File::from_bytes_no_includes(&bytes, origin, Default::default())
            {
                let _ = all.append(file);
            }
        }
        let branch = branch
            .and_then(|name| <&gix::refs::FullNameRef>::try_from(name.as_bytes().as_bstr()).ok());
        let _ = all.resolve_includes(following_includes(own, branch, context));
        let mut resolved = Self::default();
        resolved.extend(&all);
        self.0.extend(resolved.0.into_iter().filter(|setting| setting.section == "user"));
    }

    pub(super) fn has_includes(&self) -> bool {
        self.0.iter().any(|setting| setting.section.starts_with("include"))
    }

    /// Adds a file of the checkout's, which does not get to include others.
    pub fn read(&mut self, dir: &Dir, name: &str) -> Result<()> {
        let unreadable = || format!("cannot read git's {name}");
        if let Some(bytes) = dir.read(name.as_bytes(), MAX_TEXT).with_context(unreadable)? {
            self.0.extend(Self::parse(&bytes).with_context(unreadable)?.0);
        }
        Ok(())
    }

    pub(super) fn parse(bytes: &[u8]) -> gix::Result<Self> {
        let origin = Metadata::from(gix::config::Source::Local);
        let mut config = Self::default();
        config.extend(&gix::config::File::from_bytes_no_includes(
            bytes,
            origin,
            Default::default(),
        )?);
        Ok(config)
    }

    fn extend(&mut self, file: &gix::config::File) {
        for section in file.sections() {
            let mut keys: Vec<_> = section.value_names().map(|key| key.to_lowercase()).collect();
            keys.sort_unstable();
            keys.dedup();
            for key in keys {
                let values = match section.value_implicit(&key) {
                    Some(None) => vec!["true".into()],
                    _ => section.values(&key),
                };
                self.0.extend(values.into_iter().map(|value| Setting {
                    section: section.header().name().to_string().to_lowercase(),
                    subsection: section.header().subsection_name().map(ToOwned::to_owned),
                    key: key.clone(),
                    value,
                }));
            }
        }
    }

    pub(super) fn settings(&self) -> &[Setting] {
        &self.0
    }

    /// Every value of `key`, in any subsection.
    pub fn all(&self, section: &str, key: &str) -> impl Iterator<Item = &[u8]> {
        (self.0.iter())
            .filter(move |setting| setting.section == section && setting.key == key)
            .map(|setting| setting.value.as_slice())
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&[u8]> {
        self.all(section, key).last()
    }

    pub fn is_on(&self, section: &str, key: &str) -> bool {
        let value = self.get(section, key).unwrap_or_default().to_ascii_lowercase();
        matches!(&value[..], b"true" | b"yes" | b"on" | b"1")
    }

    /// The ignore rules of `core.excludesFile`, for the working tree at `worktree`.
    pub fn excludes(&self, worktree: &Path, context: &Context) -> Vec<u8> {
        self.user_rules("excludesfile", "ignore", worktree, context)
    }

    /// The text of the file that `core.KEY` names, or else of the user's file `default`.
    pub fn user_rules(
        &self,
        key: &str,
        default: &str,
        worktree: &Path,
        context: &Context,
    ) -> Vec<u8> {
        let named = self.get("core", key).map(|path| expand(path, worktree, context));
        named
            .or_else(|| user_file(default, context))
            .and_then(|path| read_file(&path))
            .unwrap_or_default()
    }

    /// The configuration of the worker's repository.
    pub fn private(&self, format: Format, with_history: bool, with_lfs: bool) -> Vec<u8> {
        let mut text = format_config(format).into_bytes();
        if with_lfs {
            text.extend(LFS.bytes());
        }
        let is_passed = |Setting { section, key, .. }: &&Setting| {
            PASSED.iter().any(|(name, keys)| name == section && keys.contains(&&**key))
                && (with_history || !matches!(&**section, "branch" | "index"))
        };
        // A section can be named by a URL, and a branch's remote can be one.
        let cleaned = self.0.iter().filter(is_passed).map(|setting| Setting {
            subsection: setting.subsection.as_ref().map(|name| without_credentials(name).into()),
            value: without_credentials(&setting.value).into(),
            ..setting.clone()
        });
        text.extend(render(cleaned));
        text
    }

    /// The settings that the file `now` has and `before` had not, as text to append to another.
    pub fn additions(before: &[u8], now: &[u8]) -> Option<Vec<u8>> {
        let before: HashSet<Setting> = Self::parse(before).ok()?.0.into_iter().collect();
        Some(render(
            Self::parse(now).ok()?.0.into_iter().filter(|setting| !before.contains(setting)),
        ))
    }
}

fn following_includes<'a>(
    git_dir: &'a Path,
    branch_name: Option<&'a gix::refs::FullNameRef>,
    context: &'a Context,
) -> init::Options<'a> {
    let paths = gix::config::path::interpolate::Context {
        home_dir: context.home().ok(),
        ..Default::default()
    };
    let conditions = includes::conditional::Context { git_dir: Some(git_dir), branch_name };
    init::Options { includes: includes::Options::follow(paths, conditions), ..Default::default() }
}

/// The worker's settings that name places in its own tree.
pub(super) fn own_paths(paths: impl Iterator<Item = (&'static str, Vec<u8>)>) -> Vec<u8> {
    render(paths.map(|(key, path)| Setting {
        section: "core".into(),
        subsection: None,
        key: key.into(),
        value: path.into(),
    }))
}

fn render(settings: impl Iterator<Item = Setting>) -> Vec<u8> {
    let (mut text, mut open) = (Vec::new(), None);
    for Setting { section, subsection, key, value } in settings {
        let name = subsection.map(|name| [b" ", &quoted(&name)[..]].concat()).unwrap_or_default();
        let header = [b"[", section.as_bytes(), &name, b"]\n"].concat();
        if open.as_ref() != Some(&header) {
            text.extend(open.insert(header).iter());
        }
        text.extend([b"\t", key.as_bytes(), b" = ", &quoted(&value), b"\n"].concat());
    }
    text
}

/// The least that a repository's configuration must say.
pub(super) fn format_config(format: Format) -> String {
    let extensions =
        [(format.sha256, "objectformat = sha256"), (format.reftable, "refstorage = reftable")];
    let version = u8::from(format.sha256 || format.reftable);
    let mut text = format!("[core]\n\trepositoryformatversion = {version}\n\tbare = false\n");
    for (_, line) in extensions.iter().filter(|(used, _)| *used) {
        text += &format!("[extensions]\n\t{line}\n");
    }
    text
}

/// Where a setting that is a path leads. A relative one starts at `base`.
pub(super) fn expand(path: &[u8], base: &Path, context: &Context) -> PathBuf {
    let (first, rest) = path.split_once_str("/").unwrap_or((path, b""));
    let home = match first {
        b"~" => context.home().ok().map(Into::into),
        [b'~', user @ ..] => gix::config::path::interpolate::home_for_user(&user.to_str_lossy()),
        _ => None,
    };
    match home {
        Some(home) => home.join(rest.trim_start_with(|c| c == '/').to_path_lossy()),
        None => base.join(path.to_path_lossy()),
    }
}

/// Reads a file only if it is a regular one, since the checkout may have named it.
pub fn read_file(path: &Path) -> Option<Vec<u8>> {
    let path = path.canonicalize().ok()?;
    Dir::open(path.parent()?).ok()?.read(path.file_name()?.as_encoded_bytes(), MAX_TEXT).ok()?
}

pub(super) fn global_files(context: &Context) -> Vec<PathBuf> {
    let in_home = context.home().ok().map(|home| home.join(".gitconfig"));
    match context.variable("GIT_CONFIG_GLOBAL") {
        Some(path) => vec![path.into()],
        None => user_file("config", context).into_iter().chain(in_home).collect(),
    }
}

pub(super) fn user_file(name: &str, context: &Context) -> Option<PathBuf> {
    Some(context.config_dir().ok()?.with_file_name("git").join(name))
}

fn quoted(value: &[u8]) -> Vec<u8> {
    let escaped = value.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
    [b"\"", &escaped[..], b"\""].concat()
}

pub(super) const SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// The most that is read of a configuration, ignore or attributes file.
pub const MAX_TEXT: u64 = 8 << 20;
