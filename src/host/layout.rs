//! The parts of the host's own tree that programs need in order to run.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The system directories. Most are symlinks on a merged-`/usr` host, and NixOS has only the last.
const SYSTEM: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// The one part of `/sys` that a worker sees.
pub const PROCESSORS: &str = "/sys/devices/system/cpu";

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// Each directory with what it resolves to.
    pub directories: Vec<(PathBuf, PathBuf)>,
    /// Each link with its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub has_processors: bool,
    pub shell: PathBuf,
}

impl Layout {
    pub fn read() -> io::Result<Self> {
        let has_bash = Path::new("/bin/bash").exists();
        let shell = if has_bash { "/bin/bash" } else { "/bin/sh" }.into();
        let mut layout =
            Self { shell, has_processors: Path::new(PROCESSORS).is_dir(), ..Self::default() };
        for path in SYSTEM.map(PathBuf::from) {
            match fs::read_link(&path) {
                Ok(target) if path != Path::new("/usr") => layout.links.push((path, target)),
                _ if path.is_dir() => layout.directories.push((path.clone(), path.canonicalize()?)),
                _ => {}
            }
        }
        Ok(layout)
    }

    /// Whether `path` is the same inside as on the host, with no mount of its own.
    pub fn holds(&self, path: &Path) -> bool {
        self.directories.iter().chain(&self.links).any(|(known, _)| path.starts_with(known))
    }
}
