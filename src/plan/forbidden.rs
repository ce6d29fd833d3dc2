//! Host paths that no mount may be, contain or lie under.

use std::path::{Path, PathBuf};

use crate::base::{ErrorKind, Result};

const KERNEL: &str = "the kernel's view of the host";
const SOCKETS: &str = "the sockets of the host's services";
const CREDENTIALS: &str = "credentials";

const ON_THE_HOST: [(&str, &str); 14] = [
    ("/proc", KERNEL),
    ("/sys", KERNEL),
    ("/dev", KERNEL),
    ("/run", SOCKETS),
    ("/tmp/.X11-unix", SOCKETS),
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

/// Environment variables that move a credential store or name a socket, with the paths below each.
const MOVED_BY: [(&str, &[&str]); 15] = [
    ("AWS_SHARED_CREDENTIALS_FILE", &[""]),
    ("AZURE_CONFIG_DIR", &[""]),
    ("CARGO_HOME", &["credentials", "credentials.toml"]),
    ("CLAUDE_CONFIG_DIR", &[".claude.json", ".credentials.json"]),
    ("CLOUDSDK_CONFIG", &[""]),
    ("CODEX_HOME", &["auth.json"]),
    ("DOCKER_CONFIG", &[""]),
    ("GH_CONFIG_DIR", &[""]),
    ("GNUPGHOME", &[""]),
    ("GOOGLE_APPLICATION_CREDENTIALS", &[""]),
    ("HF_HOME", &["token"]),
    ("PASSWORD_STORE_DIR", &[""]),
    ("SSH_AUTH_SOCK", &[""]),
    ("XDG_CONFIG_HOME", &["containers", "gcloud", "gh", "git/credentials"]),
    ("XDG_DATA_HOME", &["containers", "keyrings", "opencode/auth.json"]),
];

/// The stores that the user's variables put somewhere else.
pub fn moved_stores(variable: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    let below = |(name, stores): &(&str, &[&str])| -> Option<Vec<PathBuf>> {
        let value = variable(name).filter(|value| value.is_absolute())?;
        Some(stores.iter().map(|store| value.join(store).components().collect()).collect())
    };
    MOVED_BY.iter().filter_map(below).flatten().collect()
}

/// Each prefix, with what it holds.
#[derive(Debug, Clone)]
pub struct Forbidden(Vec<(PathBuf, &'static str)>);

impl Forbidden {
    /// Lists the forbidden paths of these `homes` and of the host. `own` are immure's state,
    /// toolroot and configuration.
    pub fn new(homes: &[&Path], own: &[&Path]) -> Self {
        let host = ON_THE_HOST.iter().map(|(path, holds)| (PathBuf::from(path), *holds));
        let own = own.iter().map(|path| (path.to_path_buf(), "immure's own files"));
        let mut forbidden = Self(host.collect());
        homes.iter().for_each(|home| forbidden.add_home(home));
        forbidden.0.extend(own);
        forbidden
    }

    pub fn add_home(&mut self, home: &Path) {
        self.add_stores(CREDENTIALS_IN_A_HOME.iter().map(|name| home.join(name)));
    }

    pub fn add_stores(&mut self, stores: impl IntoIterator<Item = PathBuf>) {
        self.0.extend(stores.into_iter().map(|store| (store, CREDENTIALS)));
    }

    /// Also forbids the target of each prefix that is a symlink.
    pub fn follow_links(&mut self, resolve: impl Fn(&Path) -> Option<PathBuf>) {
        let real = |(path, holds): &(PathBuf, _)| {
            Some((resolve(path).filter(|real| real != path)?, *holds))
        };
        let real: Vec<_> = self.0.iter().filter_map(real).collect();
        self.0.extend(real);
    }

    /// Refuses a forbidden source. `source` must be resolved. `named` is how the user asked for it.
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
            return Err(ErrorKind::Denied
                .error(format!("{} is forbidden", named()))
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
