//! Generates the entries of the worker's root directory.

use std::path::Path;

use super::capabilities::{Capabilities, Isolation};
use super::model::{
    Etc, HOSTNAME, INIT, INNER_ID, ImageRoot, Mount, RESOLVER, RootEntry, parent_of,
};
use crate::host::Host;
use crate::init::accounts;

pub const BASH: &str = "/bin/bash";
const NSSWITCH: &str = "/etc/nsswitch.conf";
pub const APT: &str = "/etc/apt/apt.conf.d";
/// The paths whose presence in an image changes a plan, beside the worker's directory.
pub const ASKED: [&str; 4] = [BASH, NSSWITCH, APT, "/var/tmp"];
/// apt checks that it has become its own user for downloads, which it cannot.
pub const APT_SETTINGS: &str = "APT::Sandbox::User \"root\";\n";
const PODMAN_MARKER: &str = "/run/.containerenv";

/// The setting by which apt trusts the authorities in `bundle`. It reads no variable for that.
pub fn apt_trust(bundle: &Path) -> String {
    format!("Acquire::https::CaInfo \"{}\";\n", bundle.display())
}

pub(super) struct RootInputs<'a> {
    pub host: &'a Host,
    pub home: &'a Path,
    pub shell: &'a Path,
    /// Absent with an image, which has its own.
    pub etc: Option<&'a Etc>,
    pub image: Option<&'a ImageRoot>,
    pub capabilities: Capabilities,
    pub cwd: &'a Path,
    pub mounts: &'a [Mount],
}

/// The text of `/etc/passwd` and `/etc/group`. An image's own lines stay.
fn account_files(&RootInputs { host, home, shell, image, .. }: &RootInputs) -> [String; 2] {
    let user = image.and_then(|image| image.user.as_ref());
    let (name, uid, gid) =
        user.map_or((&host.user.name, INNER_ID, INNER_ID), |user| (&user.name, user.uid, user.gid));
    // The file has no way to quote, and programs take the home from HOME first.
    let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/tmp");
    let own = [
        format!("{name}:x:{uid}:{gid}::{home}:{}\n", shell.display()),
        format!("{name}:x:{gid}:\n"),
    ];
    let usual = [
        "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "root:x:0:\nnogroup:x:65534:\n",
    ];
    std::array::from_fn(|at| {
        let given = image.map(|image| image.accounts[at].as_str()).filter(|text| !text.is_empty());
        let id = [uid, gid][at].to_string();
        let is_listed = |text: &&str| user.is_some() && accounts::line_of(&id, text).is_some();
        given.filter(is_listed).map(str::to_owned).unwrap_or_else(|| {
            // The first line with an id counts, so the worker's comes before any other but root's.
            let others = given
                .unwrap_or(usual[at])
                .lines()
                .filter(|line| !line.starts_with(&format!("{name}:")));
            let mut lines: Vec<_> = others.map(|line| format!("{line}\n")).collect();
            lines.insert(
                lines.first().is_some_and(|first| first.starts_with("root:")).into(),
                own[at].clone(),
            );
            lines.concat()
        })
    })
}

/// What an image's root gets beside the files of `/etc`.
fn over_image(image: &ImageRoot, inputs: &RootInputs) -> Vec<RootEntry> {
    let has = |path: &Path| image.present.contains(path);
    let is_mounted = inputs.mounts.iter().any(|mount| inputs.cwd.starts_with(&mount.target));
    let missing = [Path::new("/var/tmp")].into_iter().chain((!is_mounted).then_some(inputs.cwd));
    // These hide a link at a mount point of podman's own, which it would follow.
    let directories =
        ["/sys", "/run"].map(Path::new).into_iter().chain(missing.filter(|path| !has(path)));
    let mut entries =
        Vec::from_iter(directories.map(|path| RootEntry::Directory { path: path.into() }));
    if inputs.capabilities.own_mounts.contains(&PODMAN_MARKER) {
        entries.push(RootEntry::File { path: PODMAN_MARKER.into(), text: String::new() });
    }
    if image.user.is_some() {
        entries.extend(["sudo", "su", "runuser"].map(|name| RootEntry::Link {
            path: Path::new(INIT).with_file_name(name),
            target: INIT.into(),
        }));
        let path = Path::new(APT).join("00immure");
        entries
            .extend(has(APT.as_ref()).then(|| RootEntry::File { path, text: APT_SETTINGS.into() }));
    }
    entries
}

pub(super) fn entries(inputs: &RootInputs) -> Vec<RootEntry> {
    let RootInputs { host, home, etc, image, mounts, .. } = *inputs;
    let ([passwd, group], has_udp) =
        (account_files(inputs), inputs.capabilities.isolation != Isolation::OwnKernel);
    let files = [
        ("/etc/passwd", passwd),
        ("/etc/group", group),
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n")),
        (NSSWITCH, "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        (
            "/etc/resolv.conf",
            format!(
                "nameserver {}\n{}",
                RESOLVER.ip(),
                if has_udp { "" } else { "options use-vc\n" }
            ),
        ),
    ];
    let is_images_own =
        |path: &str| image.is_some_and(|image| image.present.contains(Path::new(path)));
    let files = files.into_iter().filter(|(path, _)| !is_images_own(path));
    let mut entries =
        Vec::from_iter(files.map(|(path, text)| RootEntry::File { path: path.into(), text }));
    entries.extend(image.map(|image| over_image(image, inputs)).unwrap_or_default());
    let link =
        |path: &Path, target: &Path| RootEntry::Link { path: path.into(), target: target.into() };
    if let Some(etc) = etc {
        entries.extend(
            host.layout.links.iter().chain(&etc.links).map(|(path, target)| link(path, target)),
        );
        entries.push(link("/etc/mtab".as_ref(), "/proc/self/mounts".as_ref()));
        entries.push(link("/var/tmp".as_ref(), "/tmp".as_ref()));
    }
    for mount in mounts.iter().filter(|mount| parent_of(mounts, &mount.target).is_none()) {
        let path = mount.target.clone();
        // What the user mounts replaces what would have been generated there.
        entries.retain(
            |entry| !matches!(entry, RootEntry::Link { path: at, .. } if path.starts_with(at)),
        );
        entries.push(match mount.is_directory() {
            true => RootEntry::Directory { path },
            false => RootEntry::File { path, text: String::new() },
        });
    }
    let is_free = |path: &Path| {
        !mounts
            .iter()
            .any(|mount| path.starts_with(&mount.target) || mount.target.starts_with(path))
    };
    let is_hosts_home = image.is_none_or(|image| image.user.is_none());
    if is_hosts_home && is_free(&host.written_home) && !host.layout.holds(&host.written_home) {
        entries.push(link(&host.written_home.components().collect::<std::path::PathBuf>(), home));
    }
    entries
}
