//! Why this host refused a user namespace, and the narrowest way to get one.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::text::shell_word;
use crate::base::{Error, ErrorKind};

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
        let me = || procfs::process::Process::myself();
        let mounts = me().and_then(|me| me.mountinfo()).into_iter().flatten();
        let mut targets = mounts.map(|mount| mount.mount_point.to_string_lossy().into_owned());
        let status = me().and_then(|me| me.status());
        Self {
            none_allowed: is("/proc/sys/user/max_user_namespaces", "0"),
            unprivileged_off: is("/proc/sys/kernel/unprivileged_userns_clone", "0"),
            apparmor: is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"),
            selinux: is("/sys/fs/selinux/enforce", "1"),
            filtered: status.is_ok_and(|status| status.seccomp == Some(2)),
            masked_proc: targets.any(|at| at.starts_with("/proc/") && !at.contains("binfmt_misc")),
        }
    }

    fn of_namespace(&self, executable: &Path) -> (&'static str, String) {
        if self.none_allowed {
            ("user.max_user_namespaces is 0", "ask an administrator to raise that sysctl".into())
        } else if self.unprivileged_off {
            ("kernel.unprivileged_userns_clone is 0", "ask an administrator to set it to 1".into())
        } else if self.apparmor {
            let remedy = apparmor_remedy(executable);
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

/// Offers a profile for this executable, which its children inherit. A profile goes by path, so one
/// for a file that the user can replace would give user namespaces to any program.
fn apparmor_remedy(executable: &Path) -> String {
    let is_roots_alone = executable.ancestors().all(|path| {
        path.symlink_metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0)
    });
    let is_plain = shell_word(executable) == executable.to_string_lossy();
    let name =
        executable.file_name().and_then(OsStr::to_str).filter(|_| is_plain).unwrap_or("immure");
    let (path, install) = match is_roots_alone && is_plain {
        true => (executable.display().to_string(), String::new()),
        false => {
            let path = format!("/usr/local/bin/{name}");
            let install = format!("sudo install -m 755 {} {path}\n", shell_word(executable));
            (path, install)
        }
    };
    format!(
        "give {path}, which only root can change, a profile, and run immure from there:\n{install}\
         echo 'abi <abi/4.0>, profile {name} {path} flags=(unconfined) {{ userns, }}' \
         | sudo tee /etc/apparmor.d/{name}\n\
         sudo apparmor_parser -r /etc/apparmor.d/{name}"
    )
}

pub fn refusal(failure: &std::io::Error) -> Error {
    let executable = std::env::current_exe().unwrap_or_else(|_| "immure".into());
    let (cause, remedy) = Obstacles::read().of_namespace(&executable);
    ErrorKind::Unsupported
        .error("this host does not give immure a user namespace")
        .because(format!("{cause} ({failure})"))
        .remedy(format!("{remedy}\n{WITHOUT}"))
}

/// The remedy for an engine that had its namespace and then failed, saying `stderr_tail`.
pub fn engine_remedy(stderr_tail: &str) -> String {
    engine_remedy_given(&Obstacles::read(), stderr_tail)
}

fn engine_remedy_given(obstacles: &Obstacles, stderr_tail: &str) -> String {
    if obstacles.masked_proc && stderr_tail.contains("proc") {
        format!(
            "parts of /proc are masked here, so the kernel refuses a new one: start the outer \
             container with `--security-opt unmask=/proc/*` (podman) or `--security-opt \
             systempaths=unconfined` (docker);\n{WITHOUT}"
        )
    } else if obstacles.selinux && stderr_tail.contains("ermission denied") {
        // immure sets no label, so the worker runs in the caller's domain and no file needs one.
        "SELinux is enforcing, and the sandbox runs in your own domain: \
         `ausearch -m avc -ts recent | audit2why` shows the permission that it lacks"
            .into()
    } else {
        "run `immure doctor`, which tries each mechanism in turn".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apparmor_is_answered_with_a_profile_for_a_file_that_only_root_can_change() {
        let restricted = Obstacles { apparmor: true, ..Default::default() };
        let dir = tempfile::tempdir().unwrap();
        let (cause, remedy) = restricted.of_namespace(&dir.path().join("immure"));
        assert!(cause.contains("AppArmor") && !remedy.contains("sysctl"));
        assert!(
            remedy.contains("sudo install")
                && remedy.contains("immure /usr/local/bin/immure flags")
        );
        let (_, remedy) = restricted.of_namespace("/usr/bin/env".as_ref());
        assert!(!remedy.contains("install") && remedy.contains(" /usr/bin/env flags"), "{remedy}");
    }

    #[test]
    fn a_masked_proc_and_selinux_are_named_only_when_they_fit_the_complaint() {
        let both = Obstacles { masked_proc: true, selinux: true, ..Default::default() };
        assert!(
            engine_remedy_given(&both, "mount `proc`: not permitted").contains("unmask=/proc/*")
        );
        assert!(engine_remedy_given(&both, "open x: Permission denied").contains("audit2why"));
        assert!(engine_remedy_given(&both, "out of memory").contains("immure doctor"));
    }
}
