//! Compares the worker's mount table with the plan's.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::plan::{Mount, MountKind, Plan};
use crate::record::SeenMount;

/// The devices that an engine binds into `/dev`, by their numbers.
const DEVICES: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];

pub fn parse(mountinfo: &[u8]) -> Option<Vec<SeenMount>> {
    let mount = |line: &str| {
        let (ours, theirs) = line.split_once(" - ")?;
        let mut fields = ours.split(' ').skip(4);
        // The backslash comes last, so that what it gives back is not read as an escape.
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let target = escapes
            .iter()
            .fold(fields.next()?.to_owned(), |text, (from, to)| text.replace(from, to));
        let read_only = fields.next()?.split(',').any(|option| option == "ro");
        Some(SeenMount { target, filesystem: theirs.split(' ').next()?.into(), read_only })
    };
    String::from_utf8_lossy(mountinfo).split_terminator('\n').map(mount).collect()
}

pub fn differences(plan: &Plan, seen: &[SeenMount], pid: i32, engines_own: &[&str]) -> Vec<String> {
    let inside = |target: &Path| PathBuf::from(format!("/proc/{pid}/root{}", target.display()));
    let topmost = |target: &Path| seen.iter().rfind(|mount| Path::new(&mount.target) == target);
    let mut found = Vec::new();
    match topmost("/".as_ref()) {
        Some(root)
            if root.filesystem
                == if plan.rootfs.layers.is_empty() { "tmpfs" } else { "overlay" } =>
        {
            found.extend(root_mode(plan, root))
        }
        _ => found.push("the root is not the generated one".into()),
    }
    for mount in &plan.mounts {
        let target = mount.target.display();
        match topmost(&mount.target) {
            None => found.push(format!("the mount {target} is missing")),
            Some(seen) if !seen.read_only && !mount.writable() => {
                found.push(format!("the mount {target} is writable"))
            }
            Some(seen) if !is_as_planned(mount, seen, &inside(&mount.target)) => {
                found.push(format!("the mount {target} is not of the planned source"));
            }
            Some(_) => {}
        }
    }
    for mount in seen {
        let target = Path::new(&mount.target);
        let planned =
            target == Path::new("/") || plan.mounts.iter().any(|planned| planned.target == target);
        let is_own = engines_own.contains(&mount.target.as_str())
            && (mount.filesystem == "mqueue" || (mount.read_only && mount.filesystem == "tmpfs"));
        if !planned && !is_own && !comes_with_its_parent(plan, mount, &inside(target)) {
            found.push(format!("the mount {} is not in the plan", mount.target));
        }
    }
    found
}

/// How the root's mode differs from the plan's, if it does.
pub fn root_mode(plan: &Plan, root: &SeenMount) -> Option<String> {
    match (plan.rootfs.upper.is_some(), root.read_only) {
        (false, false) => Some("the root is not read-only".into()),
        (true, true) => Some("the root is not writable".into()),
        _ => None,
    }
}

fn is_as_planned(mount: &Mount, seen: &SeenMount, inside: &Path) -> bool {
    let filesystem = match &mount.kind {
        MountKind::Bind { source, .. } => return is_same_file(source, inside),
        MountKind::Proc => "proc",
        MountKind::Devpts => "devpts",
        MountKind::Cgroup => "cgroup2",
        MountKind::Overlay { .. } | MountKind::OverRoot { .. } => "overlay",
        MountKind::Dev | MountKind::Tmpfs { .. } | MountKind::Mask => "tmpfs",
    };
    // The host's own /tmp or /proc has the right type too.
    seen.filesystem == filesystem && !is_same_file(&mount.target, inside)
}

/// Whether an unplanned mount is a mask in `/proc`, a harmless device, or a submount of a bound
/// directory.
fn comes_with_its_parent(plan: &Plan, mount: &SeenMount, inside: &Path) -> bool {
    let target = Path::new(&mount.target);
    let Some(parent) = plan.parent_of(target) else { return false };
    let rest = target.strip_prefix(&parent.target).unwrap_or(target);
    let is_device = |major, minor| {
        let number = rustix::fs::makedev(major, minor);
        inside
            .metadata()
            .is_ok_and(|file| file.file_type().is_char_device() && file.rdev() == number)
    };
    match &parent.kind {
        MountKind::Proc => {
            let is_empty = || inside.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            (mount.read_only && mount.filesystem == "proc")
                || is_device(1, 3)
                || (mount.read_only && is_empty())
        }
        MountKind::Dev => DEVICES
            .iter()
            .any(|(name, major, minor)| rest == Path::new(name) && is_device(*major, *minor)),
        MountKind::Bind { source, writable, .. } => {
            (mount.read_only || *writable) && is_same_file(&source.join(rest), inside)
        }
        _ => false,
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.symlink_metadata().map(|file| (file.dev(), file.ino())).ok();
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_backslashes_is_read_back_as_it_is() {
        let line = b"9 1 0:4 /x /a\\040-\\040b\\134040 ro,nosuid shared:1 - ext4 /dev/vda rw\n";
        let expected =
            SeenMount { target: "/a - b\\040".into(), filesystem: "ext4".into(), read_only: true };
        assert_eq!(parse(line), Some(vec![expected]));
        assert_eq!(parse(b"9 1 0:4\n"), None);
    }
}
