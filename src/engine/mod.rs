//! Engines start init inside the confinement that a plan describes, and know nothing else.

pub mod bwrap;
pub mod crun;
pub mod direct;
pub mod driver;
pub mod gvisor;
pub mod landlock;
pub mod launcher;
pub mod podman;
mod tools;
#[cfg(test_hooks)]
pub mod weaken;

use std::collections::BTreeSet;

use self::driver::Engine;
pub use self::tools::Tools;
use crate::base::{ErrorKind, Result};
use crate::plan::{Capabilities, Isolation};
use crate::policy::{Axis, EngineKind, LimitMode, Policy};

/// The engine of a run that names none.
pub const DEFAULT: EngineKind = EngineKind::Crun;

macro_rules! define_lookup {
    ($($(#[$doc:meta])* $name:ident in $module:ident,)*) => {
        pub fn of(kind: EngineKind) -> &'static dyn Engine {
            match kind { $(EngineKind::$name => &$module::$name,)* }
        }
    };
}
crate::policy::engine::with_engines!(define_lookup);

pub fn capabilities(kind: EngineKind) -> Capabilities {
    of(kind).capabilities()
}

/// Picks the engine for `policy`, and refuses one that cannot give what is asked.
pub fn choose(policy: &Policy, waived: &BTreeSet<Axis>) -> Result<EngineKind> {
    let kind = policy.engine.unwrap_or(DEFAULT);
    if policy.image.is_some() && !capabilities(kind).runs_images() {
        return Err(ErrorKind::Unsupported
            .error(format!("the {kind} engine cannot run an image"))
            .remedy(format!("use `--engine {DEFAULT}`, or leave the image out")));
    }
    require_axes(kind, waived)?;
    refuse_unsupported(kind, policy).map(|()| kind)
}

/// Refuses an engine that lacks an axis which the user has not waived.
fn require_axes(kind: EngineKind, waived: &BTreeSet<Axis>) -> Result<()> {
    let engine = capabilities(kind);
    if engine.lacking_axes().all(|axis| waived.contains(&axis)) {
        return Ok(());
    }
    let names: Vec<_> = engine.lacking_axes().map(|axis| axis.to_string()).collect();
    let flags = if engine.axes.is_empty() { "all".into() } else { names.join(" --without ") };
    Err(ErrorKind::Unsupported
        .error(format!("the {kind} engine cannot give all that a run requires"))
        .because(format!("it lacks these axes: {}", names.join(", ")))
        .remedy(format!("use another engine, or accept that with `--without {flags}`")))
}

fn refuse_unsupported(engine: EngineKind, policy: &Policy) -> Result<()> {
    let refusal = |option: &str, cause: &str| {
        Err(ErrorKind::Unsupported
            .error(format!("the {engine} engine cannot give {option}"))
            .because(cause)
            .remedy("leave it out, or use another engine"))
    };
    let names_a_limit = policy.limits.pids.is_some() || policy.limits.memory.is_some();
    match capabilities(engine).isolation {
        Isolation::Shared if !policy.publish.is_empty() => {
            refusal("--publish", "it has no network of its own")
        }
        Isolation::Shared if !policy.filesystem.scratch.is_empty() => {
            refusal("--scratch", "it mounts nothing")
        }
        Isolation::Shared
            if policy.relay.proxy_variables == Some(false)
                && capabilities(engine).confines(Axis::Filesystem) =>
        {
            refusal(
                "`proxy_variables = false`",
                "it has no network of its own, so only the proxy leads to a host",
            )
        }
        Isolation::OwnKernel if policy.debug == Some(true) => refusal(
            "--debug",
            "gVisor does not check a call against the filter again once a tracer has changed it",
        ),
        Isolation::OwnKernel if names_a_limit && policy.limits.mode == Some(LimitMode::Rlimit) => {
            refusal("--pids or --memory with `--limits rlimit`", "gVisor enforces neither rlimit")
        }
        _ => Ok(()),
    }
}
