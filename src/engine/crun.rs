//! The crun engine, which runs the plan's OCI spec.

use super::driver::Engine;
use super::tools::Tools;
use crate::base::{Result, ResultExt};
use crate::init::wire::{Program, Step};
use crate::plan::{Capabilities, Plan, oci};
use crate::record::Tool;

const BUNDLE: &str = "/run/immure/bundle";

pub struct Crun;

impl Engine for Crun {
    fn capabilities(&self) -> Capabilities {
        Capabilities { tools: &[Tool::Crun], ..Capabilities::OCI }
    }

    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>> {
        let spec = oci::spec(plan)?;
        #[cfg(test_hooks)]
        let spec = super::weaken::spec(spec)?;
        let bytes = serde_json::to_vec(&spec).context("cannot encode the OCI spec")?;
        let mut argv = vec![tools.path(Tool::Crun)?.into()];
        // The scope holds the limits, and each new keyring would use up one of the user's keys.
        argv.extend(
            ["--root=/run/immure/state", "--cgroup-manager=disabled", "run"].map(Into::into),
        );
        argv.extend(
            ["--no-new-keyring", "--preserve-fds=1", "--bundle", BUNDLE, "worker"].map(Into::into),
        );
        // crun executes itself again from a read-only mount (CVE-2019-5736), by way of a file in
        // /tmp. Told this, it checks that it is on one already, as it is on the stage.
        let env = ["PATH=/usr/bin:/bin", "_LIBCONTAINER_CLONED_BINARY=1"].map(Into::into).into();

        let mut steps = tools.staged(plan);
        steps.push(Step::File { path: format!("{BUNDLE}/config.json").into(), bytes });
        steps.push(Step::Exec { program: Program { argv, env, cwd: BUNDLE.into() } });
        Ok(steps)
    }
}
