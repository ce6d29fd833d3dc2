//! What this host has and can do. Everything here only reads.

pub mod authorities;
pub mod checkout;
pub mod etc;
pub mod layout;
pub mod mirror;
pub mod namespaces;
pub mod paths;
pub mod process;
pub mod route;
pub mod toolchains;
pub mod user;

use std::collections::BTreeMap;
use std::path::PathBuf;

use procfs::process::Status;

pub use self::checkout::Checkout;
pub use self::paths::{is_executable, program_outside, resolve, system_program};
use crate::base::{Context, Result, ResultExt};

/// The facts of the host from which a plan is made. Paths are resolved.
#[derive(Debug, Clone)]
pub struct Host {
    pub context: Context,
    pub user: user::User,
    pub home: PathBuf,
    /// `$HOME` as written, which may lead through a link.
    pub written_home: PathBuf,
    pub state: PathBuf,
    pub layout: layout::Layout,
    pub memory: u64,
    pub umask: u32,
    /// This process's hard rlimits, by resource. No child can go above them.
    pub hard_limits: BTreeMap<u32, u64>,
}

impl Host {
    pub fn read(context: &Context) -> Result<Self> {
        let written_home = context.home()?.to_owned();
        let system = rustix::system::sysinfo();
        Ok(Self {
            context: context.clone(),
            user: user::User::current()?,
            home: resolve(&written_home),
            written_home,
            state: resolve(&context.state_dir()?),
            layout: layout::Layout::read().context("cannot read the host's layout")?,
            umask: umask(),
            hard_limits: hard_limits(),
            memory: system.totalram * u64::from(system.mem_unit),
        })
    }
}

fn hard_limits() -> BTreeMap<u32, u64> {
    use rustix::process::{Resource, getrlimit};
    [(libc::RLIMIT_NPROC, Resource::Nproc), (libc::RLIMIT_DATA, Resource::Data)]
        .map(|(number, resource)| (number, getrlimit(resource).maximum.unwrap_or(u64::MAX)))
        .into()
}

/// This process's umask, read without changing it.
pub fn umask() -> u32 {
    let status = process::read("/proc/self/status").unwrap_or_default();
    let status: Option<Status> = procfs::FromBufRead::from_buf_read(&status[..]).ok();
    status.and_then(|status| status.umask).unwrap_or(0o022)
}
