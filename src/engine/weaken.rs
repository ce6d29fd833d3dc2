//! Takes a protection away, so that tests can see the gate and the proof notice.
//!
//! This module is not compiled into a release build.

use oci_spec::runtime::Spec;
use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::plan::oci::SECCOMP_ANNOTATION;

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

pub fn plan(plan: crate::plan::Plan, _: &crate::host::Host) -> crate::plan::Plan {
    plan
}

pub fn settlement<T>(_: &mut Option<T>, _: Option<i32>) {}

pub fn request(request: crate::relay::control::Request) -> crate::relay::control::Request {
    request
}
