//! What an engine can do. The plan, the gate and teardown follow this, never the engine's name.

use crate::policy::Axis;
use crate::record::Tool;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Namespaces of the host's kernel, which the host can read from outside.
    Namespaces,
    /// A kernel of its own. The host sees that kernel's process, and no descriptor comes out.
    OwnKernel,
    /// The host's own namespaces: paths are the host's, and descendants are held by a subreaper.
    Shared,
}

#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    pub isolation: Isolation,
    /// The pinned programs that it starts.
    pub tools: &'static [Tool],
    /// The axes on which it confines.
    pub axes: &'static [Axis],
    /// Those of its axes that the host cannot observe, and that the process inside reports.
    pub reported_axes: &'static [Axis],
    /// The mount points that it adds to every plan.
    pub own_mounts: &'static [&'static str],
    /// Whether init installs the seccomp filter, because the engine does not.
    pub init_installs_filter: bool,
    /// Whether it needs more threads and memory to start than a small limit allows.
    pub starts_heavy: bool,
}

impl Capabilities {
    /// Those of a plain OCI runtime. Each engine states how it differs.
    pub const OCI: Self = Self {
        isolation: Isolation::Namespaces,
        tools: &[],
        axes: Axis::ALL,
        reported_axes: &[],
        own_mounts: &[],
        init_installs_filter: false,
        starts_heavy: false,
    };

    pub fn confines(&self, axis: Axis) -> bool {
        self.axes.contains(&axis)
    }

    pub fn runs_images(&self) -> bool {
        self.isolation != Isolation::Shared
    }

    /// The axes that the user must waive to use this engine.
    pub fn lacking_axes(self) -> impl Iterator<Item = Axis> {
        Axis::ALL.iter().copied().filter(move |axis| !self.confines(*axis))
    }
}
