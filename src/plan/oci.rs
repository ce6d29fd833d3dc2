//! A plan as an OCI runtime spec.
//!
//! `oci-spec`'s defaults grant capabilities and drop namespaces, so the spec is written out in
//! full here and nothing is left to them.

use base64::Engine;
use oci_spec::runtime::Spec;
use serde_json::{Value, json};

use super::model::{HOSTNAME, INIT, INNER_ID, Mount, MountKind, Plan};
use super::stage;
use crate::base::{Result, ResultExt};
use crate::record::limits::Rlimit;
use crate::seccomp;

/// Files of `/proc` that tell of the host or of its other users.
pub const MASKED: [&str; 6] = [
    "/proc/acpi",
    "/proc/kcore",
    "/proc/keys",
    "/proc/key-users",
    "/proc/timer_list",
    "/proc/interrupts",
];
const READ_ONLY: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];
/// crun loads this in place of the `seccomp` section, which cannot say "newer calls get ENOSYS".
pub const SECCOMP_ANNOTATION: &str = "run.oci.seccomp_bpf_data";

pub fn compiled_filter(plan: &Plan) -> String {
    base64::engine::general_purpose::STANDARD.encode(seccomp::program(plan.init_filter()))
}

/// Writes the OCI spec of `plan`. The spec runs in the launcher's user namespace, whose uid 0 is
/// the plan's host user.
pub fn spec(plan: &Plan) -> Result<Spec> {
    let mut annotations = json!({
        SECCOMP_ANNOTATION: compiled_filter(plan),
        "immure.host-uid": plan.user.uid.to_string(),
    });
    for (index, mount) in plan.mounts.iter().enumerate() {
        if let Some(source) = mount.source() {
            annotations[format!("immure.source.{index}")] = json!(source);
        }
    }
    let rlimits: Vec<Value> = (plan.limits.rlimits().iter())
        .map(|limit| Rlimit {
            value: limit.value.min(*plan.hard_limits.get(&limit.resource).unwrap_or(&u64::MAX)),
            ..*limit
        })
        .map(|limit| json!({ "type": limit.name, "soft": limit.value, "hard": limit.value }))
        .collect();
    let mapping = json!([{ "containerID": INNER_ID, "hostID": 0, "size": 1 }]);
    // The kernel gives a step no /proc of its own if a part of this one is covered.
    let covers_proc = plan.seccomp != seccomp::Variant::Builder;
    let namespaces = ["user", "pid", "network", "ipc", "uts", "mount", "cgroup"];
    let mut spec: Spec = serde_json::from_value(json!({
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": { "path": stage::ROOT, "readonly": plan.rootfs.upper.is_none() },
        "process": {
            "terminal": false,
            "user": { "uid": INNER_ID, "gid": INNER_ID, "umask": plan.umask },
            "args": [INIT, "pid1"],
            "env": [],
            "cwd": "/",
            "capabilities": {
                "bounding": [], "effective": [], "inheritable": [], "permitted": [], "ambient": [],
            },
            "rlimits": rlimits,
            "noNewPrivileges": true,
        },
        "mounts": plan.mounts.iter().enumerate().map(mount).collect::<Vec<_>>(),
        "annotations": annotations,
        "linux": {
            "uidMappings": mapping,
            "gidMappings": mapping,
            "namespaces": namespaces.map(|kind| json!({ "type": kind })),
            "rootfsPropagation": "private",
            "maskedPaths": if covers_proc { &MASKED[..] } else { &[] },
            "readonlyPaths": if covers_proc { &READ_ONLY[..] } else { &[] },
        },
    }))
    .context("cannot make the OCI spec")?;
    if let Some(linux) = spec.linux_mut() {
        linux.set_seccomp(Some(seccomp::oci(plan.init_filter())));
    }
    Ok(spec)
}

fn mount((index, mount): (usize, &Mount)) -> Value {
    let (kind, options) = match &mount.kind {
        MountKind::Proc => ("proc", "nosuid,nodev,noexec".into()),
        MountKind::Dev => ("tmpfs", "nosuid,noexec,mode=755,size=65536".into()),
        MountKind::Devpts => {
            ("devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,max=256".into())
        }
        MountKind::Tmpfs { size } => ("tmpfs", format!("nosuid,nodev,mode=1777,size={size}")),
        _ => ("bind", format!("rbind,nosuid,nodev,{}", if mount.writable() { "rw" } else { "ro" })),
    };
    let source = if kind == "bind" { stage::source(index, mount) } else { kind.into() };
    let options: Vec<_> = options.split(',').collect();
    json!({ "destination": mount.target, "type": kind, "source": source, "options": options })
}
