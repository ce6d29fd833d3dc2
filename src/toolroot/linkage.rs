//! Asks the host's own loader what an executable loads, and the executable for its version.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::catalog;
use crate::base::{Context, ErrorKind, Result, ResultExt};
use crate::host::{self, Checkout, program_outside};
use crate::record::Tool;

/// The libraries that are not pinned. They belong to the host, and change with every security
/// update.
const C_LIBRARY: [&str; 8] =
    ["libc.", "libm.", "libdl.", "libpthread.", "librt.", "libresolv.", "libutil.", "ld-"];

pub struct Linkage {
    pub libraries: BTreeSet<PathBuf>,
    pub needs_glibc: bool,
    /// The directories of RPATH and RUNPATH.
    pub search_path: BTreeSet<PathBuf>,
}

pub fn of(executable: &Path, context: &Context) -> Result<Linkage> {
    let ldd = which("ldd", context).unwrap_or_else(|| "/usr/bin/ldd".into());
    let output = (Command::new(ldd).arg(executable).env_clear().env("LD_DEBUG", "libs").output())
        .context("cannot run ldd to list its libraries")?;
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    let is_static = ["not a dynamic executable", "Not a valid dynamic program"]
        .iter()
        .any(|phrase| said.contains(phrase));
    if !output.status.success() && !is_static {
        return Err(ErrorKind::Unsupported
            .error(format!("ldd cannot list the libraries of {}", executable.display())));
    }
    Ok(Linkage {
        libraries: libraries(&said)?,
        needs_glibc: said.contains("libc.so.6 =>"),
        search_path: search_path(&said),
    })
}

fn libraries(listing: &str) -> Result<BTreeSet<PathBuf>> {
    let found = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let own = found.filter(|(name, _)| {
        let name = name.rsplit('/').next().unwrap_or(name);
        !C_LIBRARY.iter().any(|prefix| name.starts_with(prefix))
    });
    own.map(|(name, place)| match place.rsplit_once(" (0x") {
        Some((path, _)) => Ok(with_real_parent(Path::new(path))),
        None => Err(ErrorKind::Unsupported
            .error(format!("it needs {name}, which this host lacks"))
            .remedy("install that library with the system's package manager")),
    })
    .collect()
}

fn search_path(trace: &str) -> BTreeSet<PathBuf> {
    let lists = trace.lines().filter_map(|line| {
        let (list, origin) = line.split_once("search path=")?.1.split_once("\t\t")?;
        origin.contains("PATH from file").then_some(list)
    });
    let dirs: BTreeSet<&Path> = lists.flat_map(|list| list.split(':')).map(Path::new).collect();
    // The loader also tries a dozen subdirectories of each. One that cannot appear without a new
    // entry in a listed directory needs no pin of its own.
    let covered = |dir: &Path| {
        dir.ancestors()
            .any(|step| step.parent().is_some_and(|up| dirs.contains(up)) && !step.exists())
    };
    let needed = dirs.iter().filter(|dir| !covered(dir));
    needed.map(|dir| dir.canonicalize().unwrap_or_else(|_| dir.to_path_buf())).collect()
}

fn with_real_parent(path: &Path) -> PathBuf {
    let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    real().unwrap_or_else(|| path.to_owned())
}

pub fn version(tool: Tool, executable: &Path) -> Result<String> {
    let mut command = Command::new(executable);
    command.arg("--version").env_clear().stdin(Stdio::null());
    // crun and podman look for their state directories even to print a version.
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    command.env("HOME", scratch.path()).env("XDG_RUNTIME_DIR", scratch.path());
    let output =
        command.output().with_context(|| format!("cannot run {}", executable.display()))?;
    let [said, stderr_tail] =
        [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    catalog::parse_version(tool, &said).ok_or_else(|| {
        let first = said.lines().chain(stderr_tail.lines()).next().unwrap_or("");
        ErrorKind::InvalidInput
            .error(format!("{} does not run as {tool}", executable.display()))
            .because(format!("--version printed {first:.200?}"))
            .remedy(format!("name the right file: immure toolroot adopt {tool} --path FILE"))
    })
}

/// Finds a program on `PATH`, skipping a git checkout's own directories such as `.venv/bin`.
pub fn which(name: &str, context: &Context) -> Option<PathBuf> {
    let checkout = context
        .cwd()
        .and_then(|cwd| Checkout::discover(cwd, context))
        .ok()
        .filter(|found| found.is_git)
        .map(|checkout| checkout.root);
    // The home directory is never a workspace, and is where users keep these programs.
    let home = context.home().map(host::resolve).unwrap_or_default();
    program_outside(context, checkout.filter(|root| !home.starts_with(root)).as_deref(), name)
}
