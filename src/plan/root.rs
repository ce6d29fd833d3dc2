//! Generates the entries of the worker's root directory.

use std::path::Path;

use super::model::{HOSTNAME, INNER_ID, Mount, RootEntry, parent_of};
use crate::host::Host;

pub fn entries(
    host: &Host,
    home: &Path,
    shell: &Path,
    has_image: bool,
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
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".into()),
        ("/etc/resolv.conf", String::new()),
    ];
    let mut entries: Vec<_> =
        files.map(|(path, text)| RootEntry::File { path: path.into(), text }).into();
    let link =
        |path: &Path, target: &Path| RootEntry::Link { path: path.into(), target: target.into() };
    if !has_image {
        entries.extend(host.layout.links.iter().map(|(path, target)| link(path, target)));
        let copies = host.layout.files.iter().cloned();
        entries.extend(copies.map(|(path, from)| RootEntry::Copy { path, from }));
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
