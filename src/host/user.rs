//! Who invoked immure, and who the worker is to the host.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process;

use super::paths;
use crate::base::{ErrorKind, Result, ResultExt};

/// The uid of root's worker, from the range that systemd and distributions leave unallocated.
const STAND_IN: u32 = 0x7000_1a11;
const NOBODY: u32 = 65534;

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    /// The home in the user database, which holds credentials whatever `$HOME` says.
    pub home: Option<PathBuf>,
    /// The worker's ids on the host: the user's own, or an unused pair in place of root's.
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups, which an ordinary user cannot drop.
    pub groups: Vec<u32>,
    pub is_root: bool,
}

impl User {
    pub fn current() -> Result<Self> {
        let entry = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
        let (name, home) = entry.map(|entry| (entry.name, entry.dir)).unzip();
        if process::geteuid().is_root() {
            let id = stand_in()?;
            let name = "worker".into();
            return Ok(Self { name, home, uid: id, gid: id, groups: Vec::new(), is_root: true });
        }
        let groups = process::getgroups().context("cannot read this user's groups")?;
        let mut groups: Vec<u32> = groups.iter().map(|group| group.as_raw()).collect();
        groups.sort_unstable();
        let plain = |name: &String| !name.contains([':', '\n']) && name != "nobody";
        Ok(Self {
            name: name.filter(plain).unwrap_or_else(|| "worker".into()),
            home,
            uid: process::geteuid().as_raw(),
            gid: process::getegid().as_raw(),
            groups,
            is_root: false,
        })
    }
}

/// Whether `directory` belongs to another user, and is that user's home.
pub fn is_its_owners_home(directory: &Path) -> bool {
    let owner = directory.metadata().ok().map(|found| found.uid());
    let other = owner.filter(|uid| *uid != process::geteuid().as_raw());
    let entry = other.and_then(|uid| nix::unistd::User::from_uid(uid.into()).ok().flatten());
    entry.is_some_and(|entry| paths::resolve(&entry.dir) == directory)
}

fn stand_in() -> Result<u32> {
    let map =
        std::fs::read_to_string("/proc/self/uid_map").unwrap_or_else(|_| "0 0 4294967295".into());
    unused_id(&map).ok_or_else(|| {
        ErrorKind::Unsupported
            .error("a worker never runs as uid 0, and there is no other uid to give it")
            .because("immure runs as root in a user namespace that maps only root")
            .remedy("run immure as an ordinary user, or map more ids into this namespace")
    })
}

/// Picks the uid for root's worker. In a container with few ids, the highest is least likely in
/// use.
fn unused_id(uid_map: &str) -> Option<u32> {
    let ranges = uid_map.lines().filter_map(|line| {
        let mut fields = line.split_whitespace().map(|field| field.parse::<u32>().ok());
        let (first, count) = (fields.next()??, fields.nth(1)??);
        Some(first..first.saturating_add(count))
    });
    ranges
        .filter_map(|range| match range.contains(&STAND_IN) {
            true => Some(STAND_IN),
            false => range.rev().find(|id| ![0, NOBODY, NOBODY + 1].contains(id)),
        })
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_stands_in_as_an_id_that_its_namespace_maps() {
        assert_eq!(unused_id("0 0 4294967295\n"), Some(STAND_IN));
        assert_eq!(unused_id("0 1000 1\n1 100000 65535\n"), Some(65533));
        assert_eq!(unused_id("0 1000 1\n"), None);
    }
}
