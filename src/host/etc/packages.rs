//! The checksums of the files in `/etc`, as dpkg, ucf, pacman and rpm recorded them at installation.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use md5::{Digest, Md5};

use crate::base::text::sha256_hex;
use crate::host::paths::system_program;

const DPKG: &str = "/var/lib/dpkg/status";
const UCF: &str = "/var/lib/ucf/hashfile";
const PACMAN: &str = "/var/lib/pacman/local";
const RPM: [&str; 3] =
    ["/usr/lib/sysimage/rpm/rpmdb.sqlite", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"];

/// Each path, with its MD5 or SHA-256 in hexadecimal.
#[derive(Default)]
pub struct Packages(HashMap<PathBuf, String>);

impl Packages {
    /// The paths of which one changes whenever a package is installed or removed.
    pub fn databases() -> impl Iterator<Item = &'static Path> {
        [DPKG, UCF, PACMAN, "/run/current-system"].into_iter().chain(RPM).map(Path::new)
    }

    pub fn read() -> Self {
        let text =
            |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let mut packages = Self::default();
        packages.add_dpkg(&text(DPKG));
        packages.add_checksums(&text(UCF));
        for package in fs::read_dir(PACMAN).into_iter().flatten().flatten() {
            let mut tree = String::new();
            let _ = fs::File::open(package.path().join("mtree"))
                .and_then(|file| flate2::read::GzDecoder::new(file).read_to_string(&mut tree));
            packages.add_mtree(&tree);
        }
        if let Some(rpm) =
            system_program("rpm").filter(|_| RPM.iter().any(|path| Path::new(path).exists()))
        {
            let query = ["--query", "--all", "--queryformat", "[%{FILEDIGESTS} %{FILENAMES}\\n]"];
            let listed = Command::new(rpm)
                .args(query)
                .env_clear()
                .current_dir("/")
                .stdin(Stdio::null())
                .output();
            packages.add_checksums(&String::from_utf8_lossy(
                &listed.map(|output| output.stdout).unwrap_or_default(),
            ));
        }
        packages
    }

    /// Takes the `Conffiles` of dpkg's status, which are the lines ` PATH MD5`.
    pub(super) fn add_dpkg(&mut self, status: &str) {
        for line in status.lines().filter(|line| line.starts_with(" /etc/")) {
            if let [path, digest, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                self.add(path, digest);
            }
        }
    }

    /// Takes lines of `DIGEST PATH`.
    pub(super) fn add_checksums(&mut self, text: &str) {
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .for_each(|(digest, path)| self.add(path.trim_start(), digest));
    }

    /// Takes lines of `./PATH KEY=VALUE...`.
    pub(super) fn add_mtree(&mut self, tree: &str) {
        for (path, keys) in tree.lines().filter_map(|line| line.strip_prefix('.')?.split_once(' '))
        {
            keys.split(' ')
                .filter_map(|key| key.strip_prefix("sha256digest="))
                .for_each(|digest| self.add(path, digest));
        }
    }

    fn add(&mut self, path: &str, digest: &str) {
        if path.starts_with("/etc/") && matches!(digest.len(), 32 | 64) {
            self.0.insert(path.into(), digest.into());
        }
    }

    pub fn owns(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Whether a package shipped the file `path` with these very bytes.
    pub fn shipped(&self, path: &Path, bytes: &[u8]) -> bool {
        self.0.get(path).is_some_and(|digest| match digest.len() {
            32 => *digest == hex::encode(Md5::digest(bytes)),
            _ => *digest == sha256_hex(bytes),
        })
    }
}
