//! What a plan does not cover, in words for the evidence.

use super::capabilities::Isolation;
use super::model::{Plan, Role};
use crate::seccomp::Variant;

impl Plan {
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps =
            vec!["revocation cannot close a descriptor that the worker already holds".to_owned()];
        for mount in self.mounts.iter().filter(|mount| mount.role == Role::Write) {
            gaps.push(format!(
                "{} is written without review, sockets in it included, until the attempt ends",
                mount.target.display()
            ));
        }
        let is_plain_bind = |role| matches!(role, Role::System | Role::Toolchain | Role::Agent);
        if self.capabilities.isolation == Isolation::Namespaces
            && self.mounts.iter().any(|mount| is_plain_bind(mount.role))
        {
            gaps.push(
                "a socket or FIFO placed in a system, toolchain or agent directory can be reached"
                    .into(),
            );
        }
        if self.inner_user.is_some() {
            gaps.push("users inside are names for one uid, and no boundary".into());
        }
        if self.seccomp == Variant::Builder {
            gaps.push("the gate saw podman, which may make namespaces; each step adds the whole deny-list".into());
        }
        if self.seccomp.allows_tracing() {
            gaps.push("--debug: the worker's processes can trace each other, and read each other's memory".into());
        }
        if self.user.groups.iter().any(|group| *group != self.user.gid) {
            gaps.push(
                "the worker keeps your supplementary groups for the files that it can see".into(),
            );
        }
        gaps.extend(match (self.limits.memory, self.limits.is_scoped()) {
            (None, _) => Some("memory is not limited".into()),
            (Some(_), false) => {
                Some("memory is limited for each process, not for the attempt".into())
            }
            (Some(_), true) => None,
        });
        gaps
    }
}
