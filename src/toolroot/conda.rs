//! Gets a locked package from conda-forge, through the package manager that the user has.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::catalog::Package;
use super::linkage::which;
use crate::base::{Context, ErrorKind, Result, ResultExt};

pub struct Manager {
    pub name: &'static str,
    pub context: Context,
    program: PathBuf,
    /// A cache of our own: the manager checks an archive's hash only when it downloads it.
    downloads: PathBuf,
}

impl Manager {
    pub fn find(toolroot: &Path, context: &Context) -> Option<Self> {
        ["micromamba", "mamba", "conda"].into_iter().find_map(|name| {
            Some(Self {
                name,
                context: context.clone(),
                program: which(name, context)?,
                downloads: toolroot.join(".downloads"),
            })
        })
    }

    /// Installs `package` in place of whatever is at `prefix`, and leaves nothing there if it
    /// fails.
    pub fn install(&self, package: &Package, prefix: &Path) -> Result<()> {
        let _ = fs::remove_dir_all(prefix);
        let installed = self.create(package, prefix).and_then(|()| {
            compare_with_lock(package, prefix)?;
            share_read_only(prefix).context("cannot set the modes of its files")
        });
        installed.inspect_err(|_| drop(fs::remove_dir_all(prefix)))
    }

    fn create(&self, package: &Package, prefix: &Path) -> Result<()> {
        let output = Command::new(&self.program)
            .args(["create", "--yes", "--quiet", "--copy", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .arg(format!("{}={}={}", package.tool, package.version, package.build))
            .args(&package.with)
            .env_clear()
            .envs(self.context.variables())
            .envs([("CONDA_PKGS_DIRS", &self.downloads), ("MAMBA_ROOT_PREFIX", &self.downloads)])
            .envs([("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")])
            .current_dir("/")
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        if output.status.success() {
            return Ok(());
        }
        let stderr_tail = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = stderr_tail.trim().lines().collect();
        Err(ErrorKind::Unreachable.error(format!("{} failed ({})", self.name, output.status))
            .because(lines[lines.len().saturating_sub(8)..].join("\n"))
            .remedy(format!(
                "check that conda-forge can be reached, or pin the system's own: immure toolroot adopt {}",
                package.tool
            )))
    }

    pub fn remove_downloads(&self) {
        let _ = fs::remove_dir_all(&self.downloads);
    }
}

fn compare_with_lock(package: &Package, prefix: &Path) -> Result<()> {
    let Package { tool, version, build, sha256: locked, .. } = package;
    let path = prefix.join(format!("conda-meta/{tool}-{version}-{build}.json"));
    let unreadable = || format!("cannot read {}", path.display());
    let record: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).with_context(unreadable)?)
            .with_context(unreadable)?;
    match record["sha256"].as_str().unwrap_or("unknown") {
        got if got == locked => Ok(()),
        got => Err(ErrorKind::Denied
            .error("the package is not the locked one")
            .because(format!("its SHA-256 is {got}, not {locked}"))
            .remedy("check the mirrors and channel aliases in your conda configuration")),
    }
}

/// Makes a tree readable by all and writable by its owner alone, since root's engine runs as
/// another uid.
fn share_read_only(path: &Path) -> io::Result<()> {
    let stat = fs::symlink_metadata(path)?;
    if stat.is_symlink() {
        return Ok(());
    }
    let runs = stat.is_dir() || stat.permissions().mode() & 0o100 != 0;
    fs::set_permissions(path, Permissions::from_mode(if runs { 0o755 } else { 0o644 }))?;
    if stat.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| share_read_only(&entry?.path()))?;
    }
    Ok(())
}
