//! The values of a grant's keys that are neither text nor numbers.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A GraphQL endpoint. Every query passes there, and of the mutations only those that are named.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Graphql {
    /// Such as `/graphql`.
    pub path: String,
    /// Fields of the mutation type, such as `addComment`.
    #[serde(default)]
    pub mutations: Vec<String>,
}

/// A kind of package registry, by its best-known client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Ecosystem {
    Npm,
    Pip,
    Cargo,
    Go,
    Maven,
    Apt,
}

/// The command-line client of a forge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForgeTool {
    Gh,
    Glab,
    Tea,
}

impl fmt::Display for Ecosystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ForgeTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
