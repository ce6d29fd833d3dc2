//! Names that mark a secret or a cache.

use crate::workspace::rules::Globs;

/// Left out when untracked, unless `include` names them.
const SECRETS: &str = "\
.env
.env.*
*.env
.envrc
.envrc.*
.flaskenv
.dev.vars
.dev.vars.*
.secrets
id_rsa
id_dsa
id_ecdsa
id_ecdsa_sk
id_ed25519
id_ed25519_sk
*.pem
*.key
*.p12
*.pfx
*.ppk
*.jks
*.keystore
*.p8
*.kdbx
*.keytab
*.ovpn
.netrc
.pgpass
.pypirc
.git-credentials
.npmrc
.yarnrc.yml
.dockercfg
.htpasswd
.my.cnf
.s3cfg
.boto
.sentryclirc
.terraformrc
.vault-token
.vault_pass
.vault_pass.txt
.credentials.json
credentials.json
credentials.toml
client_secret*.json
service-account*.json
serviceAccountKey.json
auth.json
secrets.json
secrets.toml
secrets.yaml
secrets.yml
local.settings.json
kubeconfig
*.kubeconfig
*.tfvars
*.tfvars.json
*.tfstate
*.tfstate.backup
**/.docker/config.json
**/.claude/settings.local.json
.kube/
.azure/
.ssh/
.gnupg/
.aws/
";

/// Directories that a tool can make again, and that are too large to copy for each attempt.
const CACHES: [&str; 22] = [
    "node_modules",
    "bower_components",
    ".pnpm-store",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    "target",
    ".venv",
    "venv",
    ".tox",
    ".nox",
    ".pixi",
    ".mypy_cache",
    ".gradle",
    "vendor",
    "_build",
    "deps",
    ".stack-work",
    ".zig-cache",
    ".dart_tool",
];

/// Files by which a cache declares itself, where no ignore rule does.
pub const CACHE_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub fn secrets() -> Globs {
    Globs::from_lines(SECRETS.as_bytes())
}

pub fn is_cache_name(name: &[u8]) -> bool {
    CACHES.iter().any(|cache| cache.as_bytes() == name)
}
