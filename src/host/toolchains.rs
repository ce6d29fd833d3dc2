//! The user's toolchains, found from `PATH`.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use super::Host;
use super::paths::normalised;

/// Version managers whose shims need the whole tree above them, and the variable that names it.
const MANAGERS: [(&str, Option<&str>); 10] = [
    ("pyenv", Some("PYENV_ROOT")),
    ("rbenv", Some("RBENV_ROOT")),
    ("nodenv", Some("NODENV_ROOT")),
    ("goenv", Some("GOENV_ROOT")),
    ("asdf", Some("ASDF_DATA_DIR")),
    ("mise", Some("MISE_DATA_DIR")),
    ("volta", Some("VOLTA_HOME")),
    ("sdkman", Some("SDKMAN_DIR")),
    ("linuxbrew", None),
    ("ghcup", None),
];

/// Entries that show a directory to be a version manager's, and not a project with its name.
const MANAGER_MARKS: [&str; 7] =
    ["shims", "versions", "installs", "tools/image", "candidates", "Cellar", "ghc"];

/// Entries beside `bin` that mark an installation which must be mounted whole.
const PREFIX_MARKS: [&str; 9] = [
    "lib/node_modules",
    "conda-meta",
    "pyvenv.cfg",
    "lib/rustlib",
    "pkg/tool",
    "lib/jvm.cfg",
    "lib/ruby",
    "bin/python3-config",
    "libexec/gcc",
];

/// Where the programs in `~/.local/bin` really live.
const BEHIND_LOCAL_BIN: [&str; 5] =
    ["lib", "share/uv/python", "share/uv/tools", "share/pipx/venvs", "pipx/venvs"];

/// Where distributions keep a language's installed packages and formats outside `/usr`.
const BESIDE_THE_SYSTEM: [&str; 3] = ["/var/lib/gems", "/var/lib/ghc", "/var/lib/texmf"];
pub const GEM_HOME: &str = "GEM_HOME";
/// The directories of a home into which tools install programs.
const INSTALL_PLACES: [&str; 3] = [".cargo/bin", ".local/bin", "go/bin"];
/// Settings inside an installation that can hold a registry's token.
const CREDENTIALS: [&str; 8] = [
    ".npmrc",
    "etc/npmrc",
    ".condarc",
    "condarc",
    "pip.conf",
    ".netrc",
    ".env",
    "credentials.toml",
];

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What to mount for the toolchains. Paths are as the user wrote them, since shims have those built
/// in.
#[derive(Debug, Clone, Default)]
pub struct Toolchains {
    pub read: Vec<PathBuf>,
    /// Those of `read` that a user installs into, as with `pip install --user`.
    pub installs: Vec<PathBuf>,
    /// Package caches, which a build must be able to unpack into.
    pub scratch: Vec<PathBuf>,
    /// Files under `read` that must look empty.
    pub masked: Vec<PathBuf>,
    pub path: Vec<PathBuf>,
    pub variables: BTreeMap<String, PathBuf>,
}

impl Toolchains {
    /// Only the system's own programs.
    pub fn none() -> Self {
        Self { path: env::split_paths(SYSTEM_PATH).collect(), ..Self::default() }
    }

    pub fn find(host: &Host, checkout: &Path, cwd: &Path) -> Self {
        let mut found = Self::default();
        let written = host.context.variable("PATH").unwrap_or_default();
        for entry in env::split_paths(&written).chain(env::split_paths(SYSTEM_PATH)) {
            let entry = normalised(&entry);
            if !entry.is_absolute() || found.path.contains(&entry) {
                continue;
            }
            let present = host.layout.holds(&entry) || entry.starts_with(checkout);
            if present || found.read.iter().any(|root| entry.starts_with(root)) {
                found.path.push(entry);
            } else if let Ok(resolved) = entry.canonicalize() {
                if host.layout.holds(&resolved) {
                    found.path.push(resolved);
                } else if found.add(&entry, host) {
                    found.path.push(entry);
                }
            }
        }
        let has =
            |name: &str| [checkout, cwd].iter().any(|directory| directory.join(name).exists());
        // Bundler installs beside the other gems, which are read-only.
        if has("Gemfile") {
            found.variables.insert(GEM_HOME.into(), host.home.join(".gem"));
        }
        BESIDE_THE_SYSTEM.iter().for_each(|place| found.bring(place.as_ref()));
        if has("Cargo.toml") {
            let cargo = found.home_of(host, "CARGO_HOME", &host.written_home.join(".cargo"));
            found.scratch.extend(["registry", "git"].map(|cache| cargo.join(cache)));
            found.scratch.retain(|cache| cache.is_dir());
        }
        let is_for_installs = |path: &&PathBuf| {
            let in_home = path.strip_prefix(&host.written_home);
            in_home.is_ok_and(|path| {
                INSTALL_PLACES.iter().any(|place| path == Path::new(place))
                    || BEHIND_LOCAL_BIN.iter().any(|place| path == Path::new(".local").join(place))
            })
        };
        found.installs = found.read.iter().filter(is_for_installs).cloned().collect();
        // Without its description, an editor or a pager refuses a terminal that is new.
        let terminals = found.home_of(host, "TERMINFO", &host.written_home.join(".terminfo"));
        if !host.layout.holds(&terminals) {
            found.bring(&terminals);
        }
        found
    }

    /// Adds what the programs in `entry` need. Returns whether `entry` is a directory of programs.
    fn add(&mut self, entry: &Path, host: &Host) -> bool {
        let home = &host.written_home;
        if let Some((root, variable)) = manager_of(entry) {
            self.variables.extend(variable.map(|name| (name.to_owned(), root.to_owned())));
            self.bring(root);
            return true;
        }
        let is_bin = ["bin", "sbin", "shims", "condabin"].iter().any(|name| entry.ends_with(name));
        let Some(prefix) = entry.parent().filter(|_| is_bin) else { return false };
        if prefix == home.join(".local") {
            BEHIND_LOCAL_BIN.iter().for_each(|place| self.bring(&prefix.join(place)));
        } else if entry.join("rustup").exists() {
            let rustup = self.home_of(host, "RUSTUP_HOME", &home.join(".rustup"));
            self.bring(&rustup);
        } else if !home.starts_with(prefix)
            && PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists())
        {
            self.bring(prefix);
        }
        self.bring(entry);
        true
    }

    fn bring(&mut self, root: &Path) {
        if root.is_dir() && !self.read.iter().any(|known| root.starts_with(known)) {
            self.read.retain(|known| !known.starts_with(root));
            self.read.push(root.to_owned());
            let settings = CREDENTIALS.iter().map(|name| root.join(name));
            self.masked
                .extend(settings.filter(|file| file.symlink_metadata().is_ok_and(|m| m.is_file())));
        }
    }

    fn home_of(&mut self, host: &Host, variable: &str, usual: &Path) -> PathBuf {
        let named = host.context.path(variable);
        self.variables.extend(named.clone().map(|path| (variable.to_owned(), path)));
        named.unwrap_or_else(|| usual.to_owned())
    }
}

fn manager_of(entry: &Path) -> Option<(&Path, Option<&'static str>)> {
    entry.ancestors().skip(1).find_map(|root| {
        let name = root.file_name()?.to_str()?.trim_start_matches('.');
        let (_, variable) = MANAGERS.iter().find(|(manager, _)| *manager == name)?;
        MANAGER_MARKS.iter().any(|mark| root.join(mark).is_dir()).then_some((root, *variable))
    })
}
