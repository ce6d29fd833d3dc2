//! The names of the engines, and of the axes on which they confine.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The mechanism that confines a worker.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EngineKind {
    /// Runs the OCI spec directly.
    Crun,
    /// podman with crun; the one engine that takes an image.
    Podman,
    /// bubblewrap.
    Bwrap,
    /// gVisor's runsc.
    Gvisor,
    /// Landlock and seccomp, without namespaces.
    Landlock,
    /// No confinement.
    Direct,
}

/// One respect in which a worker is confined.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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

fn write_name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    value.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}
