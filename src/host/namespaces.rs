//! Why this host refused a user namespace, and the narrowest way to get one.

use std::fs;

use crate::error::Error;

const WITHOUT: &str = "or use `--engine landlock --without process --without network`, \
                       which needs no namespace and protects less";

/// The settings that can stand between a user and a working user namespace.
#[derive(Debug, Default)]
struct Obstacles {
    none_allowed: bool,
    unprivileged_off: bool,
    apparmor: bool,
    selinux: bool,
    filtered: bool,
    masked_proc: bool,
}

impl Obstacles {
    fn read() -> Self {
        let is = |path: &str, value: &str| {
            fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
        };
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let mut targets = mounts.lines().filter_map(|line| line.split(' ').nth(4));
        let status = procfs::process::Process::myself().and_then(|me| me.status());
        Self {
            none_allowed: is("/proc/sys/user/max_user_namespaces", "0"),
            unprivileged_off: is("/proc/sys/kernel/unprivileged_userns_clone", "0"),
            apparmor: is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"),
            selinux: is("/sys/fs/selinux/enforce", "1"),
            filtered: status.is_ok_and(|status| status.seccomp == Some(2)),
            masked_proc: targets.any(|at| at.starts_with("/proc/") && !at.contains("binfmt_misc")),
        }
    }

    fn of_namespace(&self, init: &str) -> (&'static str, String) {
        if self.none_allowed {
            ("user.max_user_namespaces is 0", "ask an administrator to raise that sysctl".into())
        } else if self.unprivileged_off {
            ("kernel.unprivileged_userns_clone is 0", "ask an administrator to set it to 1".into())
        } else if self.apparmor {
            let profile = format!("profile immure \"{init}/*\" flags=(unconfined) {{ userns, }}");
            let remedy = format!(
                "allow immure's launcher alone: put `abi <abi/4.0>, {profile}` in \
                 /etc/apparmor.d/immure and load it with `apparmor_parser -r`"
            );
            ("AppArmor restricts user namespaces to programs with a profile", remedy)
        } else if self.filtered {
            let remedy = "run immure outside this container or sandbox, or allow `unshare`, \
                          `clone` and the mount calls in its seccomp profile";
            ("immure itself runs under a seccomp filter", remedy.into())
        } else if self.selinux {
            let remedy = "find the denial with `ausearch -m avc`, and allow `user_namespace \
                          create` for your domain";
            ("SELinux is enforcing", remedy.into())
        } else {
            let remedy = "raise user.max_user_namespaces, or run immure outside this chroot";
            ("the count of user namespaces is at its limit, or this is a chroot", remedy.into())
        }
    }
}

pub fn refusal(failure: &std::io::Error, init_directory: &std::path::Path) -> Error {
    let (cause, remedy) = Obstacles::read().of_namespace(&init_directory.display().to_string());
    Error::new("this host does not give immure a user namespace")
        .because(format!("{cause} ({failure})"))
        .remedy(format!("{remedy};\n{WITHOUT}"))
}

/// The remedy for an engine that had its namespace and then failed, saying `complaint`.
pub fn engine_remedy(complaint: &str) -> String {
    engine_remedy_given(&Obstacles::read(), complaint)
}

fn engine_remedy_given(obstacles: &Obstacles, complaint: &str) -> String {
    if obstacles.masked_proc && complaint.contains("proc") {
        format!(
            "parts of /proc are masked here, so the kernel refuses a new one: start the outer \
             container with `--security-opt unmask=/proc/*` (podman) or `--security-opt \
             systempaths=unconfined` (docker);\n{WITHOUT}"
        )
    } else if obstacles.selinux && complaint.contains("ermission denied") {
        "SELinux is enforcing: find the denial with `ausearch -m avc`, and label that one path \
         with `chcon -R -t container_file_t`"
            .into()
    } else {
        "run `immure doctor`, which tries each mechanism in turn".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apparmor_is_answered_with_a_profile_for_the_launcher_alone() {
        let (cause, remedy) =
            Obstacles { apparmor: true, ..Default::default() }.of_namespace("/s/init");
        assert!(cause.contains("AppArmor"));
        assert!(remedy.contains("\"/s/init/*\"") && !remedy.contains("sysctl"), "{remedy}");
    }

    #[test]
    fn a_masked_proc_and_selinux_are_named_only_when_they_fit_the_complaint() {
        let both = Obstacles { masked_proc: true, selinux: true, ..Default::default() };
        assert!(
            engine_remedy_given(&both, "mount `proc`: not permitted").contains("unmask=/proc/*")
        );
        assert!(engine_remedy_given(&both, "open x: Permission denied").contains("chcon"));
        assert!(engine_remedy_given(&both, "out of memory").contains("immure doctor"));
    }
}
