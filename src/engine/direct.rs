//! No confinement, for a harness's baseline: only the workspace copy, the deadline and settlement.

use super::driver::Engine;
use super::tools::Tools;
use crate::base::{Error, Result};
use crate::init::wire::{Program, Step};
use crate::plan::{Capabilities, Isolation, Plan, Role};

pub struct Direct;

impl Engine for Direct {
    fn capabilities(&self) -> Capabilities {
        Capabilities { isolation: Isolation::Shared, axes: &[], ..Capabilities::OCI }
    }

    fn steps(&self, plan: &Plan, _: &Tools) -> Result<Vec<Step>> {
        Ok(vec![become_holder(plan)?])
    }

    fn gaps(&self, _: &Plan) -> Vec<String> {
        vec![
            "unconfined: the worker can do all that you can, to the checkout and to immure too"
                .into(),
            "settlement finds the worker's descendants, not what it has other services start"
                .into(),
        ]
    }
}

/// The launcher's last step without a PID namespace: it becomes the subreaper above init.
pub fn become_holder(plan: &Plan) -> Result<Step> {
    let init =
        plan.mounts.iter().find(|mount| mount.role == Role::Init).and_then(|mount| mount.source());
    let init = init.ok_or_else(|| Error::new("the plan has no init"))?;
    Ok(Step::Exec {
        program: Program {
            argv: vec![init.into(), "hold".into()],
            env: Vec::new(),
            cwd: "/".into(),
        },
    })
}
