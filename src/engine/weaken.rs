//! Takes a protection away, so that tests can see the gate and the proof notice.
//!
//! This module is compiled only with the `test-hooks` feature.

use oci_spec::runtime::Spec;
use serde_json::{Value, json};

use crate::base::{Result, ResultExt};
use crate::host::Host;
use crate::plan::oci::SECCOMP_ANNOTATION;
use crate::plan::{Mount, Plan, Role};
use crate::relay::control::RelayRequest;

/// Whether the comma-separated `IMMURE_TEST_WEAKEN` names `protection`.
pub fn drops(protection: &str) -> bool {
    std::env::var("IMMURE_TEST_WEAKEN")
        .is_ok_and(|list| list.split(',').any(|name| name == protection))
}

pub fn spec(spec: Spec) -> Result<Spec> {
    let mut spec = serde_json::to_value(spec).context("cannot weaken the spec")?;
    if let (true, Some(namespaces)) = (drops("network"), spec["linux"]["namespaces"].as_array_mut())
    {
        namespaces.retain(|namespace| namespace["type"] != "network");
    }
    if let (true, Some(annotations)) = (drops("seccomp"), spec["annotations"].as_object_mut()) {
        annotations.remove(SECCOMP_ANNOTATION);
        spec["linux"]["seccomp"] = Value::Null;
    }
    if drops("capabilities") {
        for set in ["bounding", "effective", "inheritable", "permitted", "ambient"] {
            spec["process"]["capabilities"][set] = json!(["CAP_NET_RAW"]);
        }
    }
    if drops("no-new-privileges") {
        spec["process"]["noNewPrivileges"] = json!(false);
    }
    if drops("readonly") {
        spec["root"]["readonly"] = json!(false);
    }
    if let (true, Some(mounts)) = (drops("mount"), spec["mounts"].as_array_mut()) {
        mounts.push(json!({ "destination": "/host", "source": "/", "options": ["rbind"] }));
    }
    serde_json::from_value(spec).context("cannot weaken the spec")
}

pub fn plan(mut plan: Plan, host: &Host) -> Plan {
    for (protection, role) in [("checkout", Role::Workspace), ("source", Role::Read)] {
        let exposed =
            plan.mounts.iter_mut().filter(|mount| mount.role == role && drops(protection));
        exposed.for_each(|mount| *mount = Mount::bind(role, &mount.target, &mount.target, true));
    }
    // Tests keep their home and their other files beside the state directory.
    if let (true, Some(beside)) = (drops("host-files"), host.state.parent()) {
        plan.mounts.retain(|mount| mount.role != Role::Home);
        plan.mounts.push(Mount::bind(Role::Write, beside, beside, true));
        plan.mounts.sort_by(|one, other| one.target.cmp(&other.target));
    }
    if drops("environment") {
        std::env::vars_os()
            .for_each(|(name, value)| plan.env.set_private(&name.to_string_lossy(), value));
    }
    if drops("limits") {
        (plan.limits.pids, plan.limits.memory, plan.limits.cpus) = (1024, None, None);
    }
    plan
}

/// Leaves every process running. Init is stopped, or it would end them when its socket closes.
pub fn settlement<T>(container: &mut Option<T>, init: Option<i32>) {
    if let (true, Some(init)) = (drops("settlement"), init.and_then(rustix::process::Pid::from_raw))
    {
        let _ = rustix::process::kill_process(init, rustix::process::Signal::STOP);
        std::mem::forget(container.take());
    }
}

/// Answers `revoke` without revoking.
pub fn request(request: RelayRequest) -> RelayRequest {
    match request {
        RelayRequest::Revoke { .. } if drops("revocation") => RelayRequest::Grants,
        other => other,
    }
}
