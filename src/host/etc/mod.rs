//! Decides which of the host's `/etc` a worker gets.
//!
//! A file comes in if every user can read it, and either it is as its package shipped it, and so
//! public, or it is one of the [`SETTINGS`] that programs need as this host has them. Those lose the
//! lines that may hold a secret. Everything else stays out, since any file there may hold a token.

mod packages;
mod secrets;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use self::packages::Packages;
use super::layout::Layout;
use super::paths::normalised;

/// What comes in although it was generated or edited. A `*` stands for the rest of a name.
#[rustfmt::skip]
const SETTINGS: [&str; 47] = [
    "ImageMagick*", "OpenCL", "R", "alternatives", "ca-certificates/extracted", "chromium.d", "clang",
    "crypto-policies", "dotnet", "fonts", "ghostscript", "gnutls", "inputrc", "java*", "ld.so.cache",
    "ld.so.conf*", "libreoffice", "locale.alias", "localtime", "magic*", "man_db.conf", "manpath.config",
    "maven/logging", "maven/m2.conf", "mime.types", "os-release", "papersize", "php",
    "php-zts.d", "php.d", "php.ini", "php7*", "php8*",
    "pki/ca-trust/extracted", "pki/java", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf",
    "protocols", "services", "shells", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "texmf", "timezone",
    "xml",
];
/// What never comes in: the files that immure writes itself, those that every shell or program would
/// run, the settings of registries, the host's services, and its own certificate.
#[rustfmt::skip]
const NEVER: [&str; 44] = [
    "group*", "hostname", "hosts*", "machine-id", "mtab", "nsswitch.conf", "passwd*", "resolv*",
    "bash.bashrc", "bashrc", "environment*", "fish", "ld.so.preload", "profile*", "zsh*", "zprofile",
    "apt", "dnf", "gitconfig", "nix", "npmrc", "pacman*", "pip.conf", "static", "yum*",
    "NetworkManager", "apparmor*", "cron*", "dbus-1", "init.d", "logrotate*", "network*", "pam*", "rc*",
    "runit", "security", "ssh", "sudo*", "sv", "sysctl*", "systemd", "udev",
    "pki/tls/certs/localhost.crt", "ssl/certs/ssl-cert-snakeoil.pem",
];
const MAX_FILE: u64 = 8 << 20;
const MAX_DEPTH: usize = 12;

/// Something that comes in, at `path` below `/etc`.
#[derive(Debug, PartialEq)]
pub enum EtcEntry {
    Directory { path: PathBuf },
    File { path: PathBuf, bytes: Vec<u8>, is_executable: bool },
    Link { path: PathBuf, target: PathBuf },
}

#[derive(Default)]
pub struct Selected {
    /// A directory is listed only if it would not be made for something in it.
    pub entries: Vec<EtcEntry>,
    /// The host's files and directories of which everything came in as it is.
    pub verbatim: Vec<PathBuf>,
}

/// Walks an `/etc`.
pub struct Selector<'a> {
    pub etc: &'a Path,
    pub layout: &'a Layout,
    pub packages: &'a Packages,
    /// Is told each path before it is read, and whether it belongs to the settings.
    pub watch: &'a mut dyn FnMut(&Path, bool),
}

impl Selector<'_> {
    pub fn select(mut self) -> Selected {
        // Those that do not exist yet are watched too.
        SETTINGS
            .iter()
            .filter(|name| !name.ends_with('*'))
            .for_each(|name| (self.watch)(&self.etc.join(name), true));
        let mut selected = Selected::default();
        self.directory(self.etc, Path::new(""), &mut selected);
        selected
    }

    /// Selects from the directory `source`. Returns whether all of it came in as it is.
    fn directory(&mut self, source: &Path, path: &Path, selected: &mut Selected) -> bool {
        let Ok(listing) = fs::read_dir(source) else { return false };
        let mut names: Vec<_> = listing.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        let whole =
            names.iter().filter(|name| self.entry(source.join(name), path.join(name), selected));
        whole.count() == names.len()
    }

    fn entry(&mut self, mut source: PathBuf, path: PathBuf, selected: &mut Selected) -> bool {
        let is_setting = is_below(&SETTINGS, &path) && !is_of_a_server(&path);
        if is_below(&NEVER, &path) || path.iter().count() > MAX_DEPTH {
            return false;
        }
        if let Ok(target) = fs::read_link(&source) {
            let is_named =
                is_setting && !path.parent().is_some_and(|parent| is_below(&SETTINGS, parent));
            let real = source.canonicalize().ok();
            match real.clone().filter(|real| {
                is_named && !self.layout.holds(real) && !has_own_rule(real, self.etc)
            }) {
                // Some distributions keep such a setting below /var or /run.
                Some(real) => source = real,
                None => {
                    let target = self.link_target(&source, &target, real, is_setting);
                    selected.entries.extend(target.map(|target| EtcEntry::Link { path, target }));
                    // A symlink opens nothing by itself.
                    return true;
                }
            }
        }
        let in_etc = Path::new("/etc").join(&path);
        if is_setting || source.is_dir() || self.packages.owns(&in_etc) {
            (self.watch)(&source, is_setting);
        }
        let Some(found) =
            fs::symlink_metadata(&source).ok().filter(|found| found.mode() & 0o004 != 0)
        else {
            return false;
        };
        let (known, listed) = (selected.verbatim.len(), selected.entries.len());
        let is_verbatim = match found.is_dir() {
            true => found.mode() & 0o001 != 0 && self.directory(&source, &path, selected),
            false if !found.is_file() || found.len() > MAX_FILE => false,
            false if !is_setting && !self.packages.owns(&in_etc) => false,
            false => {
                self.file(&source, path.clone(), found.mode() & 0o001 != 0, is_setting, selected)
            }
        };
        if found.is_dir() && is_setting && selected.entries.len() == listed {
            selected.entries.push(EtcEntry::Directory { path });
        }
        if is_verbatim && selected.entries.len() > listed {
            selected.verbatim.truncate(known);
            selected.verbatim.push(source);
        }
        is_verbatim
    }

    fn file(
        &self,
        source: &Path,
        path: PathBuf,
        is_executable: bool,
        is_setting: bool,
        selected: &mut Selected,
    ) -> bool {
        let Ok(original) = fs::read(source) else { return false };
        let bytes = match self.packages.shipped(&Path::new("/etc").join(&path), &original) {
            true => Some(original.clone()),
            false if is_setting => secrets::without(&path, &original),
            false => None,
        };
        let is_verbatim = bytes.as_ref() == Some(&original);
        selected.entries.extend(bytes.map(|bytes| EtcEntry::File { path, bytes, is_executable }));
        is_verbatim
    }

    /// Where the link `source` is to lead inside, as an absolute path. `None` if it stays out.
    fn link_target(
        &self,
        source: &Path,
        target: &Path,
        real: Option<PathBuf>,
        is_setting: bool,
    ) -> Option<PathBuf> {
        let as_inside = |path: &Path| {
            path.strip_prefix(self.etc).map_or(path.into(), |rest| Path::new("/etc").join(rest))
        };
        let next = normalised(&as_inside(source).parent()?.join(target));
        let stays_out =
            |path: &Path| path.strip_prefix("/etc").is_ok_and(|rest| is_below(&NEVER, rest));
        match real.map(|real| as_inside(&real)) {
            // Programs read the time zone's name and an alternative's from the link itself.
            Some(real) if self.layout.holds(&real) => {
                Some(if self.layout.holds(&next) { next } else { real })
            }
            Some(real) if !stays_out(&real) && self.packages.owns(&real) => Some(real),
            _ => Some(next).filter(|next| is_setting && !stays_out(next)),
        }
    }
}

/// Whether `path` configures PHP's process manager, which hands web applications their secrets.
fn is_of_a_server(path: &Path) -> bool {
    path.iter().any(|name| name == "fpm" || name.as_encoded_bytes().starts_with(b"php-fpm"))
}

/// Whether `real` lies in `etc` at a path that is listed, and so comes in or stays out by that name.
fn has_own_rule(real: &Path, etc: &Path) -> bool {
    real.strip_prefix(etc).is_ok_and(|rest| is_below(&SETTINGS, rest) || is_below(&NEVER, rest))
}

/// Whether `path` is, or lies below, one of `patterns`.
fn is_below(patterns: &[&str], path: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => path.starts_with(start.as_bytes()),
        None => matches!(path.strip_prefix(pattern.as_bytes()), Some([] | [b'/', ..])),
    })
}

#[cfg(test)]
mod tests;
