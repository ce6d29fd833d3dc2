//! The keys of a policy file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::engine::EngineKind;
use super::grant::{GrantSpec, RelaySettings};
use super::publish::Publish;
use crate::base::{Budget, Size, Span};

/// The name of the policy file at the top of a checkout.
pub const FILE_NAME: &str = "immure.toml";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The format of the file. Only 1 exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    pub engine: Option<EngineKind>,
    /// An image's name, or the path of an archive or a Dockerfile.
    pub image: Option<String>,
    /// The worker's `USER[:GROUP]` in the image; `@image` is the one that the image names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Whether the worker may write all over the image, to a layer of its own. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writable_root: Option<bool>,
    /// Where the worker starts. A relative path begins where it would start otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// Whether the worker gets a copy of the checkout. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<bool>,
    /// A directory of the image that is the workspace, in place of the checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_from: Option<String>,
    /// Where the copy of the checkout is in the image. Default: at the checkout's own path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_at: Option<String>,
    /// Whether the checkout's devcontainer.json gives the image. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devcontainer: Option<bool>,
    /// Shell commands that are run once in the image, as root. Their result is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<String>,
    #[serde(skip_serializing_if = "Build::is_empty")]
    pub build: Build,
    pub agent: Option<String>,
    /// Ports inside to show on the host's loopback.
    pub publish: Vec<Publish>,
    /// Whether the worker's processes may trace each other, as debuggers do. Default: false.
    pub debug: Option<bool>,
    /// The tokens or the money that the model's grant may spend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Whether the agent uses your subscription's login, which stays on the host. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<bool>,
    pub filesystem: Filesystem,
    pub env: Env,
    pub limits: Limits,
    pub grant: Vec<GrantSpec>,
    pub relay: RelaySettings,
}

/// The value of `user` that stands for the image's own.
pub const IMAGE_USER: &str = "@image";

impl Policy {
    /// Whether the worker's workspace is a copy of the checkout.
    pub fn has_checkout(&self) -> bool {
        self.checkout != Some(false) && self.workspace_from.is_none()
    }

    pub fn has_workspace(&self) -> bool {
        self.has_checkout() || self.workspace_from.is_some()
    }

    /// Where the workspace is in the image, unless it is at the checkout's own path.
    pub fn workspace_target(&self) -> Option<&Path> {
        self.workspace_from.as_ref().or(self.workspace_at.as_ref()).map(Path::new)
    }

    /// The Dockerfile that `image` names, if it names one.
    pub fn dockerfile(&self) -> Option<&Path> {
        let image = Path::new(self.image.as_ref()?);
        (is_dockerfile(image) || image.is_absolute() && self.build.context.is_some())
            .then_some(image)
    }
}

/// Whether a name is one such as `Dockerfile`, `Containerfile.dev` or `ci.dockerfile`.
pub fn is_dockerfile(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_archive = [".tar", ".tar.gz", ".tgz"].iter().any(|end| name.ends_with(end));
    !is_archive
        && ["Dockerfile", "Containerfile"].iter().any(|word| {
            name.starts_with(word)
                || name.to_lowercase().ends_with(&format!(".{}", word.to_lowercase()))
        })
}

/// How a Dockerfile is built.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Build {
    /// What `COPY` reads. Default: the checkout if that holds the Dockerfile, or else its directory.
    pub context: Option<PathBuf>,
    /// The values of `ARG`s.
    pub args: BTreeMap<String, String>,
    /// The stage to build. Default: the last.
    pub target: Option<String>,
}

impl Build {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    /// Host paths that the worker may read.
    pub read: Vec<PathBuf>,
    /// Host paths that the worker changes directly, with no review.
    pub write: Vec<PathBuf>,
    /// Host directories that the worker may write to, with its changes thrown away.
    pub scratch: Vec<PathBuf>,
    /// Globs of the checkout to leave out.
    pub hide: Vec<String>,
    /// Globs of ignored paths to bring in.
    pub include: Vec<String>,
    /// Default: a cache is copied, unless it is too large and gets an overlay.
    pub caches: Option<Caches>,
    /// Whether git hooks that lie outside the working tree come in. Default: false.
    pub hooks: Option<bool>,
    /// How often a checkpoint is taken if something has changed; `0s` is never. Default: five
    /// minutes for an agent, and else never.
    pub checkpoint_every: Option<Span>,
    /// Whether the worker sees the repository's history. Default: true.
    pub history: Option<bool>,
    /// Whether the toolchains on `PATH` come in. Default: true.
    pub toolchains: Option<bool>,
}

/// How `node_modules`, `target` and the like reach the worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Caches {
    #[default]
    Overlay,
    Copy,
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Variables copied from the host.
    pub pass: Vec<String>,
    pub set: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub cpus: Option<f64>,
    /// How much the workspace, the home and a writable root may grow.
    pub disk: Option<Size>,
    /// How much of the disk that holds immure's state the worker must leave free.
    pub reserve: Option<Size>,
    pub timeout: Option<Span>,
    /// The time between SIGTERM and the kill.
    pub grace: Option<Span>,
    /// The size of `/tmp`.
    pub tmp: Option<Size>,
    /// How much of each output stream is kept.
    pub logs: Option<Size>,
    pub mode: Option<LimitMode>,
}

/// What enforces memory, pids and CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum LimitMode {
    /// A transient systemd scope.
    Systemd,
    /// RLIMIT_NPROC for the attempt and RLIMIT_DATA for each process.
    Rlimit,
}
