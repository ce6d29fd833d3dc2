//! The registry of engines, and the axes on which they confine.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The registry of engines. Each line gives a name, and the module of `crate::engine` that has a
/// type of that name. The policy, the command line and the public API get their lists from here.
macro_rules! with_engines {
    ($define:ident) => {
        $define! {
            /// Runs the OCI spec directly.
            Crun in crun,
            /// podman with crun.
            Podman in podman,
            /// bubblewrap.
            Bwrap in bwrap,
            /// gVisor's runsc.
            Gvisor in gvisor,
            /// Landlock and seccomp, without namespaces.
            Landlock in landlock,
            /// No confinement.
            Direct in direct,
        }
    };
}
#[allow(clippy::single_component_path_imports)]
pub(crate) use with_engines;

macro_rules! define_kind {
    ($($(#[$doc:meta])* $name:ident in $module:ident,)*) => {
        /// The mechanism that confines a worker.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
        #[serde(rename_all = "snake_case")]
        pub enum EngineKind { $($(#[$doc])* $name,)* }

        impl EngineKind {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}
with_engines!(define_kind);

/// One respect in which a worker is confined.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Only enumerated paths can be read or written.
    Filesystem,
    /// Only the relay can be reached.
    Network,
    /// Other processes can be neither seen nor signalled.
    Process,
    /// No capabilities, no new privileges, and not uid 0.
    Privileges,
    /// The seccomp deny-list.
    Syscalls,
}

impl Axis {
    pub const ALL: &[Self] =
        &[Self::Filesystem, Self::Network, Self::Process, Self::Privileges, Self::Syscalls];
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
