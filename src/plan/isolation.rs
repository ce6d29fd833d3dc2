//! The three ways in which engines keep a worker apart, which the rest of an attempt follows.

use crate::policy::EngineKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Namespaces of the host's kernel, which the host can read from outside.
    Namespaces,
    /// A kernel of its own. The host sees that kernel's process, and no descriptor comes out.
    Sandbox,
    /// The host's own namespaces: paths are the host's, and descendants are held by a subreaper.
    Shared,
}

impl EngineKind {
    pub(crate) fn isolation(self) -> Isolation {
        match self {
            Self::Crun | Self::Podman | Self::Bwrap => Isolation::Namespaces,
            Self::Gvisor => Isolation::Sandbox,
            Self::Landlock | Self::Direct => Isolation::Shared,
        }
    }
}
