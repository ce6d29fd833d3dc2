//! A policy or a preset on disk. It is read once, so the bytes that are hashed are those that are
//! used.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::document::{self, InvalidValue};
use crate::base::text::sha256_hex;
use crate::base::{ErrorKind, Result, ResultExt, Size};
use crate::host::route::SymlinkRoute;

const MAX_SIZE: Size = Size(256 << 10);

pub struct SettingsFile {
    /// The real directory and the name given. Trust is tied to it, and relative paths start at it.
    pub place: PathBuf,
    pub sha256: String,
    route: SymlinkRoute,
    bytes: Vec<u8>,
}

impl SettingsFile {
    /// Reads the file if it exists. A dangling symlink is an error, not a missing policy.
    pub fn read_if_present(path: &Path, checkout: &Path) -> Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match fs::symlink_metadata(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            _ => Self::read(path, checkout).map(Some),
        }
    }

    pub fn read(path: &Path, checkout: &Path) -> Result<Self> {
        let what = || format!("cannot read {}", path.display());
        let unusable = |cause: String| {
            ErrorKind::InvalidInput
                .error(what())
                .because(cause)
                .remedy("name an ordinary TOML file, not a pipe or a broken link")
        };
        let route =
            SymlinkRoute::follow(path, checkout).map_err(|error| unusable(error.to_string()))?;
        // Opening a device can have effects, and opening a FIFO blocks.
        if !fs::metadata(&route.resolved).with_context(what)?.is_file() {
            return Err(unusable("it is not a regular file".into()));
        }
        let mut bytes = Vec::new();
        File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(&route.resolved)
            .and_then(|file| file.take(MAX_SIZE.0 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                ErrorKind::InvalidInput.error(what()).because(error).remedy("make it readable")
            })?;
        if bytes.len() as u64 > MAX_SIZE.0 {
            return Err(unusable(format!("it is larger than {MAX_SIZE}")));
        }
        Ok(Self {
            place: place(path).with_context(what)?,
            sha256: sha256_hex(&bytes),
            route,
            bytes,
        })
    }

    /// Whether the checkout decides what this file says.
    pub fn is_inside(&self) -> bool {
        self.route.inside
    }

    pub fn directory(&self) -> &Path {
        self.place.parent().unwrap_or(&self.place)
    }

    pub fn parse<T: DeserializeOwned>(
        &self,
        check: impl FnOnce(&T) -> Result<(), InvalidValue>,
    ) -> Result<T> {
        let name = self.place.display().to_string();
        document::decode(&self.bytes).and_then(|text| document::parse(&text, check)).map_err(
            |fault| match self.route.planted_link.is_some() {
                // A link could have the error quote any file of the user's into a public CI log.
                true => (fault.locate(&name))
                    .because(format!("it is a link to {}", self.route.resolved.display()))
                    .remedy("to see the fault, name that file itself with --policy"),
                false => fault.explain(&name),
            },
        )
    }

    /// What the file asks for, escaped, a setting a line.
    pub fn settings(&self) -> Vec<String> {
        document::decode(&self.bytes).map(|text| document::settings(&text)).unwrap_or_default()
    }
}

/// `path` with its directory resolved and its last name kept.
pub fn place(path: &Path) -> io::Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) => Ok(directory.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}
