//! Generates the entries of the worker's root directory.

use std::path::Path;

use super::model::{Etc, RESOLVER};
use super::model::{HOSTNAME, INNER_ID, Mount, RootEntry, parent_of};
use crate::host::Host;

/// `etc` is absent with an image, which has its own. Without `has_udp`, DNS is asked over TCP.
pub fn entries(
    host: &Host,
    home: &Path,
    shell: &Path,
    etc: Option<&Etc>,
    has_udp: bool,
    mounts: &[Mount],
) -> Vec<RootEntry> {
    let (name, id) = (&host.user.name, INNER_ID);
    // The file has no way to quote, and programs take the home from HOME first.
    let listed_home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/tmp");
    let passwd = format!(
        "root:x:0:0::/:/bin/sh\n{name}:x:{id}:{id}::{listed_home}:{}\nnobody:x:65534:65534::/:/bin/false\n",
        shell.display()
    );
    let files = [
        ("/etc/passwd", passwd),
        ("/etc/group", format!("root:x:0:\n{name}:x:{id}:\nnogroup:x:65534:\n")),
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        (
            "/etc/resolv.conf",
            format!(
                "nameserver {}\n{}",
                RESOLVER.ip(),
                if has_udp { "" } else { "options use-vc\n" }
            ),
        ),
    ];
    let mut entries: Vec<_> =
        files.map(|(path, text)| RootEntry::File { path: path.into(), text }).into();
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
    if is_free(&host.written_home) && !host.layout.holds(&host.written_home) {
        entries.push(link(&host.written_home.components().collect::<std::path::PathBuf>(), home));
    }
    entries
}
