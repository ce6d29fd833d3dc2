//! The parts of the host's own tree that programs need in order to run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The system directories. Most are symlinks on a merged-`/usr` host, and NixOS has only the last.
const SYSTEM: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// What is taken from `/etc`. None of it is secret or says anything of the host's network.
const ETC: [&str; 21] = [
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "fonts",
    "ld.so.cache",
    "locale.alias",
    "localtime",
    "maven/logging/simplelogger.properties",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust/extracted",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// Each directory with what it resolves to.
    pub directories: Vec<(PathBuf, PathBuf)>,
    /// Each link with its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Each small file with what it resolves to.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub shell: PathBuf,
}

impl Layout {
    pub fn read() -> io::Result<Self> {
        let has_bash = Path::new("/bin/bash").exists();
        let shell = if has_bash { "/bin/bash" } else { "/bin/sh" }.into();
        let mut layout = Self { shell, ..Self::default() };
        for path in SYSTEM.map(PathBuf::from) {
            match fs::read_link(&path) {
                Ok(target) if path != Path::new("/usr") => layout.links.push((path, target)),
                _ if path.is_dir() => layout.directories.push((path.clone(), path.canonicalize()?)),
                _ => {}
            }
        }
        for name in ETC {
            layout.take(Path::new("/etc").join(name))?;
        }
        // On NixOS, the links in `ssl/certs` reach the store by way of this one.
        if let Ok(settings) = fs::canonicalize("/etc/static")
            && layout.holds(&settings)
        {
            layout.links.push(("/etc/static".into(), settings));
        }
        // Debian's JVMs keep their security settings here and do not start without them.
        for jvm in fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten() {
            let settings = fs::read_link(jvm.path().join("conf/security/java.security"));
            let directory =
                settings.ok().and_then(|path| Some(path.parent()?.parent()?.to_owned()));
            if let Some(directory) =
                directory.filter(|path| path.parent() == Some(Path::new("/etc")))
                && !layout.directories.iter().any(|(known, _)| *known == directory)
            {
                layout.take(directory)?;
            }
        }
        Ok(layout)
    }

    fn take(&mut self, path: PathBuf) -> io::Result<()> {
        let Ok(found) = fs::metadata(&path) else { return Ok(()) };
        if found.mode() & 0o004 == 0 {
            return Ok(());
        }
        let resolved = path.canonicalize()?;
        if self.holds(&resolved) && resolved != path {
            self.links.push((path, resolved));
        } else if found.is_dir() {
            self.directories.push((path, resolved));
        } else if found.is_file() {
            self.files.push((path, resolved));
        }
        Ok(())
    }

    /// Whether `path` is the same inside as on the host, with no mount of its own.
    pub fn holds(&self, path: &Path) -> bool {
        self.directories.iter().chain(&self.links).any(|(known, _)| path.starts_with(known))
    }
}
