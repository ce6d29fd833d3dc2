//! The gate for gVisor, where the host can read only the process that is the worker's kernel.

use std::path::Path;

use super::mounts;
use super::subject::Differences;
use crate::init::wire::Inside;
use crate::plan::Plan;
use crate::record::{Observed, Reported, SeenMount};

/// Checks a gVisor sandbox. `seen` is the host process that runs the worker, which must be the
/// pinned Sentry.
pub fn check(
    plan: &Plan,
    seen: &Observed,
    runsc: Option<&Path>,
    reported: Option<&Reported>,
    found: &mut Differences,
) {
    let executable =
        std::fs::File::open(format!("/proc/{}/exe", seen.pid)).and_then(|file| file.metadata());
    let identity = |file: std::fs::Metadata| {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    let pinned = runsc.and_then(|path| path.metadata().ok()).map(identity);
    let line = std::fs::read(format!("/proc/{}/cmdline", seen.pid)).unwrap_or_default();
    let is_sentry = pinned.is_some()
        && executable.ok().map(identity) == pinned
        && line.starts_with(b"runsc-sandbox\0");
    found.require(is_sentry && seen.pid == seen.init_pid, || {
        "runsc's Sentry is not what runs it".into()
    });
    for (kind, called) in [("mnt", "mount"), ("ipc", "IPC"), ("user", "user")] {
        found.private(seen, kind, called);
    }
    found.require(seen.uids == [plan.user.uid; 4], || {
        format!("the Sentry runs as host uid {}", seen.uids[1])
    });
    found.require(seen.seccomp_filters_added > 0 && seen.no_new_privs, || {
        "the Sentry is not filtered".into()
    });

    let Some(inside) = reported else {
        return found.require(false, || "it reported nothing".into());
    };
    found.require(inside.uid == plan.inner_ids().0, || format!("it reports uid {}", inside.uid));
    let is_empty = |line: &String| line.ends_with(" 0000000000000000");
    let no_capability = !inside.capabilities.is_empty() && inside.capabilities.iter().all(is_empty);
    found.require(no_capability, || format!("it reports {}", inside.capabilities.join(", ")));
    found.require(inside.no_new_privs, || "it reports that it can gain new privileges".into());
    found.require(inside.seccomp, || "it reports no seccomp filter".into());
    let at = |target: &Path| inside.mounts.iter().rfind(|mount| Path::new(&mount.target) == target);
    let root = at("/".as_ref())
        .map_or(Some("it reports no root".into()), |root| mounts::root_mode(plan, root));
    found.0.extend(root);
    for mount in &plan.mounts {
        let as_planned = at(&mount.target).is_some_and(|seen| seen.read_only || mount.writable());
        found.require(as_planned, || {
            format!("it reports {} missing or writable", mount.target.display())
        });
    }
    for SeenMount { target, .. } in &inside.mounts {
        let own = target == "/" || plan.capabilities.own_mounts.contains(&target.as_str());
        let planned = plan.mounts.iter().any(|mount| mount.target == Path::new(target));
        found.require(own || planned, || {
            format!("it reports the mount {target}, which is not in the plan")
        });
    }
}

impl From<&Inside> for Reported {
    fn from(inside: &Inside) -> Self {
        let status = String::from_utf8_lossy(&inside.status);
        Self {
            uid: inside.uid,
            capabilities: status
                .lines()
                .filter(|line| line.starts_with("Cap"))
                .map(|line| line.replace('\t', " "))
                .collect(),
            no_new_privs: inside.no_new_privs,
            seccomp: inside.seccomp,
            lists_root: inside.lists_root,
            mounts: mounts::parse(&inside.mountinfo).unwrap_or_default(),
        }
    }
}
