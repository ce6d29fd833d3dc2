//! The gVisor engine, which runs the plan's OCI spec with rootless runsc.

use serde_json::json;

use super::driver::Engine;
use super::tools::Tools;
use crate::base::{Result, ResultExt};
use crate::init::wire::{CONTROL_FD, Program, Rlimit, Step};
use crate::plan::{Capabilities, INIT, INNER_ID, Isolation, Plan, oci};
use crate::policy::Axis;
use crate::record::Tool;

const BUNDLE: &str = "/run/immure/bundle";

pub struct Gvisor;

impl Engine for Gvisor {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            isolation: Isolation::OwnKernel,
            tools: &[Tool::Runsc],
            reported_axes: &[Axis::Filesystem, Axis::Process, Axis::Privileges, Axis::Syscalls],
            own_mounts: &["/sys", "/sys/fs/cgroup"],
            init_installs_filter: true,
            ..Capabilities::OCI
        }
    }

    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>> {
        let mut spec =
            serde_json::to_value(oci::spec(plan)?).context("cannot encode the OCI spec")?;
        // runsc shows the user's files as uid 0's and takes no mapping when rootless. So init starts
        // as that uid, inside gVisor alone, and maps itself to the worker's before anything runs.
        spec["process"]["user"] = json!({ "uid": 0, "gid": 0 });
        spec["process"]["args"] = json!([INIT, "pid1", INNER_ID.to_string()]);
        // With `--oci-seccomp` every errno would become EPERM; init installs the filter instead.
        spec["linux"] = json!({ "namespaces": (["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }))) });
        spec["annotations"] = json!({});

        let flags = "--rootless --network=none --ignore-cgroups --host-uds=none --host-fifo=none \
                     --overlay2=none --root=/run/immure/state run";
        let mut argv = vec![tools.path(Tool::Runsc)?.into()];
        argv.extend(flags.split_whitespace().map(Into::into));
        argv.extend(
            [&format!("--pass-fd={CONTROL_FD}:{CONTROL_FD}"), "--bundle", BUNDLE, "worker"]
                .map(Into::into),
        );

        let mut steps = tools.staged(plan);
        steps.push(Step::File {
            path: format!("{BUNDLE}/config.json").into(),
            bytes: spec.to_string().into(),
        });
        if !plan.limits.is_scoped() {
            // Each process inside costs the host about two threads, beside gVisor's own.
            let value = u64::from(plan.limits.pids) * 2 + 256;
            steps.push(Step::Limit { limit: Rlimit { resource: libc::RLIMIT_NPROC, value } });
        }
        steps.push(Step::Exec { program: Program { argv, env: Vec::new(), cwd: BUNDLE.into() } });
        Ok(steps)
    }

    fn gaps(&self, plan: &Plan) -> Vec<String> {
        vec![match plan.limits.is_scoped() {
            true => "the limits count gVisor's own threads and memory".into(),
            false => {
                "gVisor enforces no rlimit: its own threads on the host are capped, and passing \
                      that cap ends the attempt"
                    .into()
            }
        }]
    }
}
