//! The caller's environment variables and working directory, and the directories they lead to.
//!
//! A front end takes one snapshot and passes it down. No other code reads the process's own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{ErrorKind, Result};

#[derive(Clone, Default)]
pub struct Context {
    variables: Arc<BTreeMap<OsString, OsString>>,
    home: Option<PathBuf>,
    cwd: Option<PathBuf>,
}

impl Context {
    /// Takes a snapshot of this process. Only front ends call it.
    pub fn of_process() -> Self {
        Self {
            variables: Arc::new(std::env::vars_os().collect()),
            home: std::env::home_dir().filter(|home| home.is_absolute()),
            cwd: std::env::current_dir().ok(),
        }
    }

    /// A user with a throwaway home, who has only the system's programs and Cargo.
    #[cfg(test)]
    pub fn with_home(home: &Path) -> Self {
        let cargo = Path::new(env!("CARGO")).with_file_name("");
        let variables = [
            ("PATH", format!("{}:/usr/bin:/bin", cargo.display())),
            ("HOME", home.display().to_string()),
            ("CARGO_PKG_NAME", "immure".into()),
        ];
        Self {
            variables: Arc::new(variables.map(|(name, value)| (name.into(), value.into())).into()),
            home: Some(home.into()),
            cwd: None,
        }
    }

    pub fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// A variable's value, if it is set and not empty.
    pub fn non_empty(&self, name: &str) -> Option<&OsStr> {
        self.variable(name).filter(|value| !value.is_empty())
    }

    /// A variable's value, if it is an absolute path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub fn cwd(&self) -> Result<&Path> {
        self.cwd.as_deref().ok_or_else(|| {
            let error = ErrorKind::NotFound.error("cannot find the current directory");
            error.remedy("change to one that exists")
        })
    }

    pub fn home(&self) -> Result<&Path> {
        self.home.as_deref().ok_or_else(|| {
            let error = ErrorKind::NotFound.error("cannot find the home directory");
            error.remedy("set HOME to an absolute path")
        })
    }

    /// Replaces a leading `~` by the home directory.
    pub fn expand_home(&self, path: &Path) -> Result<PathBuf> {
        path.strip_prefix("~").map_or_else(|_| Ok(path.into()), |rest| Ok(self.home()?.join(rest)))
    }

    /// The directory of attempts, trust records and the lockdown switch.
    pub fn state_dir(&self) -> Result<PathBuf> {
        self.locate("IMMURE_HOME", "XDG_STATE_HOME", ".local/state", "immure")
    }

    /// The directory of the pinned tools.
    pub fn toolroot_dir(&self) -> Result<PathBuf> {
        self.locate("IMMURE_TOOLROOT", "XDG_DATA_HOME", ".local/share", "immure/toolroot")
    }

    /// The directory of the user's `config.toml` and presets.
    pub fn config_dir(&self) -> Result<PathBuf> {
        Ok(self.xdg("XDG_CONFIG_HOME", ".config")?.join("immure"))
    }

    fn locate(&self, own: &str, variable: &str, fallback: &str, leaf: &str) -> Result<PathBuf> {
        match self.non_empty(own).map(Path::new) {
            Some(path) if path.is_absolute() => Ok(path.components().collect()),
            Some(path) => Ok(self.cwd()?.join(path).components().collect()),
            None => Ok(self.xdg(variable, fallback)?.join(leaf)),
        }
    }

    fn xdg(&self, variable: &str, fallback: &str) -> Result<PathBuf> {
        self.path(variable).map_or_else(|| Ok(self.home()?.join(fallback)), Ok)
    }
}

/// Leaves the variables out, since they hold secrets.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
