//! Describes what a scan has selected, to tell later whether it is still the same.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::CheckoutScan;
use crate::base::{Result, ResultExt};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Dir, in_parallel};

impl CheckoutScan {
    /// Every directory, file and link that the worker gets.
    pub fn paths(&self) -> BTreeSet<RelPath> {
        let folders = self.found.folders.iter();
        let items = folders
            .clone()
            .flat_map(|folder| folder.items.iter().map(|item| folder.path.join(&item.name)));
        folders.map(|folder| folder.path.clone()).chain(items).collect()
    }

    /// A hash of the names, modes and contents of the selected paths that are `wanted`.
    pub fn digest(&self, wanted: impl Fn(&Path) -> bool) -> Result<String> {
        let paths = Vec::from_iter(
            self.paths().into_iter().filter(|path| !path.is_root() && wanted(path.as_path())),
        );
        let hash = || {
            let root = Dir::open(&self.checkout.root)?;
            in_parallel(&paths, paths.len(), |path| hash_entry(&root.parent_of(path)?, path))
        };
        let hashes =
            hash().with_context(|| format!("cannot read {}", self.checkout.root.display()))?;
        Ok(hex::encode(Sha256::digest(hashes.concat())))
    }
}

fn hash_entry(dir: &Dir, path: &RelPath) -> io::Result<Vec<u8>> {
    let mut hash = Sha256::new_with_prefix([path.as_bytes(), b"\0"].concat());
    hash.update(dir.stat(path.name())?.map_or(0, |stat| stat.st_mode).to_le_bytes());
    if let Ok(target) = rustix::fs::readlinkat(dir, path.name(), Vec::new()) {
        hash.update(target.as_bytes());
    } else if let Ok(Some((mut file, _))) = dir.file(path.name()) {
        let mut chunk = vec![0; 64 << 10];
        while let read @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..read]);
        }
    }
    Ok(hash.finalize().to_vec())
}
