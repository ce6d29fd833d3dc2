//! Host paths that no mount may be, contain or lie under.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const KERNEL: &str = "the kernel's view of the host";
const SOCKETS: &str = "the sockets of the host's services";
const CREDENTIALS: &str = "credentials";

const ON_THE_HOST: [(&str, &str); 13] = [
    ("/proc", KERNEL),
    ("/sys", KERNEL),
    ("/dev", KERNEL),
    ("/run", SOCKETS),
    ("/var/run", SOCKETS),
    ("/var/lib/docker", SOCKETS),
    ("/var/lib/containers", SOCKETS),
    ("/var/snap/lxd", SOCKETS),
    ("/etc/shadow", CREDENTIALS),
    ("/etc/gshadow", CREDENTIALS),
    ("/etc/ssh", CREDENTIALS),
    ("/etc/ssl/private", CREDENTIALS),
    ("/etc/pki/tls/private", CREDENTIALS),
];

const CREDENTIALS_IN_A_HOME: [&str; 31] = [
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/chromium",
    ".config/containers",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".docker",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/containers",
    ".local/share/keyrings",
    ".local/share/opencode/auth.json",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d",
    ".vault-token",
];

/// Each prefix, with what it holds.
#[derive(Debug, Clone)]
pub struct Forbidden(pub Vec<(PathBuf, &'static str)>);

impl Forbidden {
    /// `own` are immure's state, toolroot and configuration.
    pub fn new(homes: &[&Path], own: &[&Path]) -> Self {
        let host = ON_THE_HOST.iter().map(|(path, holds)| (PathBuf::from(path), *holds));
        let stores = (homes.iter()).flat_map(|home| {
            CREDENTIALS_IN_A_HOME.iter().map(|name| (home.join(name), CREDENTIALS))
        });
        let own = own.iter().map(|path| (path.to_path_buf(), "immure's own files"));
        Self(host.chain(stores).chain(own).collect())
    }

    /// `source` must be resolved. `named` is how the user asked for it.
    pub fn check(&self, source: &Path, named: impl Fn() -> String) -> Result<()> {
        for (prefix, holds) in &self.0 {
            let (relation, remedy) = if source == prefix {
                ("is", "leave it out; a grant can use a credential without showing it")
            } else if source.starts_with(prefix) {
                ("lies under", "copy what the worker needs to another place")
            } else if prefix.starts_with(source) {
                ("contains", "name a narrower directory")
            } else {
                continue;
            };
            let (source, prefix) = (source.display(), prefix.display());
            return Err(Error::new(format!("{} is forbidden", named()))
                .because(format!("{source} {relation} {prefix}, which holds {holds}"))
                .remedy(remedy));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_may_not_be_contain_or_lie_under_a_prefix_but_may_share_its_spelling() {
        let forbidden = Forbidden::new(&[Path::new("/home/u")], &[Path::new("/state")]);
        let allowed = |path| forbidden.check(Path::new(path), String::new).is_ok();
        for path in
            ["/", "/home", "/home/u", "/home/u/.ssh", "/home/u/.ssh/id", "/run/x", "/state/a"]
        {
            assert!(!allowed(path), "{path}");
        }
        for path in ["/home/u/.sshd", "/home/u/.cargo/registry", "/running", "/states"] {
            assert!(allowed(path), "{path}");
        }
    }
}
