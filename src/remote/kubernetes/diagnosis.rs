//! Says which setting of a pod kept the engine from starting. It runs in the pod.

use procfs::process::Process;

use crate::base::{Error, ErrorKind};

/// Replaces the remedy of an engine's failure, if the pod's own confinement explains it.
pub fn explain(error: Error) -> Error {
    if error.kind() != ErrorKind::Unsupported {
        return error;
    }
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let mounts = Process::myself().and_then(|me| me.mountinfo()).into_iter().flatten();
    let mut targets = mounts.map(|mount| mount.mount_point);
    let status = Process::myself().and_then(|me| me.status());
    let has_apparmor = read("/proc/self/attr/current").contains("(enforce)");
    // AppArmor refuses with EACCES, and a seccomp profile with EPERM.
    let was_apparmor = has_apparmor && error.one_line().contains("ermission denied");

    let remedies = [
        (
            status.is_ok_and(|status| status.seccomp == Some(2)) && !was_apparmor,
            "the pod's seccomp profile refuses namespaces or mounts: set `seccompProfile` to \
             `type: Unconfined`, or to a Localhost profile that allows them",
        ),
        (
            has_apparmor,
            "the pod's AppArmor profile refuses mounts: set `appArmorProfile` to `type: Unconfined`",
        ),
        (
            targets.any(|at| at.starts_with("/proc") && at.as_os_str() != "/proc"),
            "parts of the pod's /proc are masked: set `hostUsers: false` and `procMount: Unmasked`, \
             which need Kubernetes 1.33 and containerd 2 or CRI-O",
        ),
    ];
    let remedies: Vec<_> =
        remedies.iter().filter_map(|(fits, text)| fits.then_some(*text)).collect();
    let is_the_engines =
        ["namespace", "engine", "mount"].iter().any(|word| error.one_line().contains(word));
    if remedies.is_empty() || !is_the_engines { error } else { error.remedy(remedies.join("\n")) }
}
