//! What this host has and can do. Everything here only reads.

pub mod checkout;
pub mod layout;
pub mod namespaces;
pub mod process;
pub mod toolchains;
pub mod user;

use std::path::{Path, PathBuf};

use crate::dirs;
use crate::error::{Context, Result};

/// The facts of the host from which a plan is made. Paths are resolved.
#[derive(Debug, Clone)]
pub struct Host {
    pub user: user::User,
    pub home: PathBuf,
    /// `$HOME` as written, which may lead through a link.
    pub written_home: PathBuf,
    pub state: PathBuf,
    pub layout: layout::Layout,
    pub memory: u64,
}

impl Host {
    pub fn read() -> Result<Self> {
        let written_home = dirs::home()?;
        let system = rustix::system::sysinfo();
        Ok(Self {
            user: user::User::current()?,
            home: resolve(&written_home),
            written_home,
            state: resolve(&dirs::state()?),
            layout: layout::Layout::read().context("cannot read the host's layout")?,
            memory: system.totalram * u64::from(system.mem_unit),
        })
    }
}

/// `path` with the links in its existing part resolved.
pub fn resolve(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => resolved,
        (Err(_), Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    }
}

/// A program of the system's own, never one that `PATH` could take from a checkout.
pub fn system_program(name: &str) -> Option<PathBuf> {
    (["/usr/bin", "/bin", "/run/current-system/sw/bin"].iter())
        .map(|directory| Path::new(directory).join(name))
        .find(|path| path.exists())
}

/// Whether `path`, or any directory on the way to it, is `dir` or resolves to a place in it.
pub fn passes_through(path: &Path, dir: &Path) -> bool {
    let real_dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
    path.starts_with(dir)
        || path.ancestors().flat_map(Path::canonicalize).any(|real| real.starts_with(&real_dir))
}

/// The first `name` on `PATH` that the hostile `checkout` had no say in.
pub fn program_outside(checkout: Option<&Path>, name: &str) -> Option<PathBuf> {
    let is_outside = |path: &Path| checkout.is_none_or(|root| !passes_through(path, root));
    let runs = |path: &Path| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    (std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)))
        .find(|path| path.is_absolute() && runs(path) && is_outside(path))
}

/// This process's own hard limit on `resource`, above which no child can go.
pub fn hard_limit(resource: u32) -> u64 {
    use rustix::process::{Resource, getrlimit};
    let resource = match resource {
        libc::RLIMIT_NPROC => Resource::Nproc,
        libc::RLIMIT_DATA => Resource::Data,
        _ => return u64::MAX,
    };
    getrlimit(resource).maximum.unwrap_or(u64::MAX)
}

/// This process's umask, read without changing it.
pub fn umask() -> u32 {
    let status = process::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("Umask:\t"));
    mask.and_then(|mask| u32::from_str_radix(mask, 8).ok()).unwrap_or(0o022)
}
