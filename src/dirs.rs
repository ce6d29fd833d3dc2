//! Where immure keeps things, and how it writes them.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

/// The invoking user's home directory.
pub fn home() -> Result<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
        Error::new("cannot find the home directory").remedy("set HOME to an absolute path")
    })
}

/// `path`, with a leading `~` replaced by the home directory.
pub fn expand_home(path: &Path) -> Result<PathBuf> {
    path.strip_prefix("~").map_or_else(|_| Ok(path.into()), |rest| Ok(home()?.join(rest)))
}

/// Attempts, trust records and the lockdown switch.
pub fn state() -> Result<PathBuf> {
    locate("IMMURE_HOME", "XDG_STATE_HOME", ".local/state", "immure")
}

/// The pinned tools.
pub fn toolroot() -> Result<PathBuf> {
    locate("IMMURE_TOOLROOT", "XDG_DATA_HOME", ".local/share", "immure/toolroot")
}

/// The user's `config.toml` and presets.
pub fn config() -> Result<PathBuf> {
    Ok(xdg("XDG_CONFIG_HOME", ".config")?.join("immure"))
}

fn locate(own: &str, variable: &str, fallback: &str, leaf: &str) -> Result<PathBuf> {
    match std::env::var_os(own).filter(|value| !value.is_empty()) {
        Some(path) => std::path::absolute(path).with_context(|| format!("cannot resolve {own}")),
        None => Ok(xdg(variable, fallback)?.join(leaf)),
    }
}

fn xdg(variable: &str, fallback: &str) -> Result<PathBuf> {
    match std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute()) {
        Some(path) => Ok(path),
        None => Ok(home()?.join(fallback)),
    }
}

/// Makes `path` and its missing parents, for this user alone.
pub fn create_private(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| {
        Error::new(format!("cannot create {}", path.display())).because(cause).remedy(
            "make room or give access there, or move it with IMMURE_HOME or IMMURE_TOOLROOT",
        )
    })
}

/// Waits for the sole right to the directory `path`, which lasts until the result is dropped.
pub fn lock(path: &Path) -> Result<fs::File> {
    (fs::File::open(path).and_then(|dir| dir.lock().map(|()| dir)))
        .with_context(|| format!("cannot lock {}", path.display()))
}

/// Replaces `path` so that a reader sees the old bytes or the new ones, never a part.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let mut staged = path.as_os_str().to_owned();
    staged.push(format!(".{}.new", random_hex(4)));
    let write = || -> io::Result<()> {
        let mut file =
            fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
        file.write_all(bytes)?;
        fs::rename(&staged, path)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&staged)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// `bytes` random bytes as hexadecimal, for names that must not collide.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0u8; bytes];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())
    })
    .expect("getrandom exists on every kernel that immure supports");
    crate::text::hex(&random)
}
