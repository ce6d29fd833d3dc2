//! Lists the ways in which an observation differs from its plan.

use super::subject::{Differences, Subject};
use super::{gvisor, mounts};
use crate::plan::{Isolation, Plan};
use crate::policy::Axis;
use crate::record::{Observed, Reported};

/// Interfaces that the kernel puts in every namespace once their modules load. They are down and
/// have no route.
const FALLBACK_TUNNELS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];

/// Compares what was seen with the plan. An axis that the engine gives is checked even if the user
/// waived it.
pub fn differences(
    plan: &Plan,
    seen: &Observed,
    reported: Option<&Reported>,
    subject: &Subject,
) -> Vec<String> {
    let mut found = Differences::default();
    match plan.capabilities.isolation {
        Isolation::OwnKernel => {
            gvisor::check(plan, seen, subject.tool, reported, &mut found);
            network(seen, &mut found);
        }
        _ => on_the_hosts_kernel(plan, seen, reported, &mut found),
    }
    match (subject.unit, &seen.cgroup) {
        (Some(unit), Some(cgroup)) => found.0.extend(cgroup.differences(unit, &plan.limits)),
        _ => found.require(!plan.limits.is_scoped(), || "it is in no scope".into()),
    }
    found.0
}

fn on_the_hosts_kernel(
    plan: &Plan,
    seen: &Observed,
    reported: Option<&Reported>,
    found: &mut Differences,
) {
    found.require(seen.parent_pid == seen.init_pid, || "its parent is not init".into());
    for axis in plan.capabilities.axes {
        match axis {
            Axis::Filesystem if plan.capabilities.isolation == Isolation::Shared => {
                let denied = reported.is_some_and(|inside| !inside.lists_root);
                found.require(denied, || "it reports that Landlock lets it list /".into());
            }
            Axis::Filesystem => {
                found.private(seen, "mnt", "mount");
                found.0.extend(mounts::differences(
                    plan,
                    &seen.mounts,
                    seen.pid,
                    plan.capabilities.own_mounts,
                ));
            }
            Axis::Network => network(seen, found),
            Axis::Process => process(seen, found),
            Axis::Privileges => privileges(plan, seen, found),
            Axis::Syscalls => {
                let filtered = seen.seccomp_mode == 2
                    && seen.seccomp_filters_added as usize > plan.stacked_filters().len();
                found.require(filtered, || "no seccomp filter was added".into());
            }
        }
    }
    descriptors(seen, found);
    for limit in plan.limits.rlimits() {
        let hard = seen.rlimits.get(limit.name).copied().flatten();
        found.require(hard.is_some_and(|hard| hard <= limit.value), || {
            format!("{} is over {}", limit.name, limit.value)
        });
    }
}

fn network(seen: &Observed, found: &mut Differences) {
    found.private(seen, "net", "network");
    for name in &seen.interfaces {
        let harmless = name == "lo" || FALLBACK_TUNNELS.contains(&name.as_str());
        found.require(harmless, || format!("it has the network interface {name}"));
    }
    found.require(seen.routes.is_empty(), || "it has a route off loopback".into());
}

fn process(seen: &Observed, found: &mut Differences) {
    for (kind, called) in [("pid", "PID"), ("ipc", "IPC"), ("uts", "UTS"), ("cgroup", "cgroup")] {
        found.private(seen, kind, called);
    }
    found.require(seen.init_inner_pid == Some(1), || "init is not PID 1".into());
}

fn privileges(plan: &Plan, seen: &Observed, found: &mut Differences) {
    let user = &plan.user;
    let has_namespaces = plan.capabilities.isolation == Isolation::Namespaces;
    if has_namespaces {
        found.private(seen, "user", "user");
        let (uid, gid) = plan.inner_ids();
        for (kind, map, inner, id) in
            [("uid", &seen.uid_map, uid, user.uid), ("gid", &seen.gid_map, gid, user.gid)]
        {
            found.require(*map == [format!("{inner} {id} 1")], || {
                format!("its {kind} map is {map:?}")
            });
        }
    }
    let is_planned_user = seen.uids == [user.uid; 4] && seen.gids == [user.gid; 4] && user.uid != 0;
    found.require(is_planned_user, || {
        format!("it runs as host uid {} and gid {}", seen.uids[1], seen.gids[1])
    });
    let no_new_group =
        seen.groups.iter().all(|group| user.groups.contains(group) || *group == user.gid);
    found.require(no_new_group, || format!("it has the groups {:?}", seen.groups));
    // Only a capability can shrink the bounding set, and under no-new-privileges it grants nothing.
    for (name, set) in
        seen.capabilities.iter().filter(|(name, _)| has_namespaces || *name != "bounding")
    {
        found.require(set.bytes().all(|digit| digit == b'0'), || {
            format!("its {name} capability set is {set}")
        });
    }
    found.require(seen.no_new_privs, || "it can gain new privileges".into());
}

/// Allows only three standard streams and the gate's own socket, which closes at `exec`.
fn descriptors(seen: &Observed, found: &mut Differences) {
    let mut sockets = 0;
    for (number, what) in &seen.descriptors {
        let planned = if ["0", "1", "2"].contains(&number.as_str()) {
            what.starts_with("pipe:") || what.starts_with("/dev/pts/")
        } else {
            sockets += 1;
            what.starts_with("socket:") && sockets == 1
        };
        found.require(planned, || format!("its descriptor {number} is {what}"));
    }
}
