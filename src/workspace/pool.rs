//! Keeps the unchanged parts of earlier trees, so that a run copies only what is new.
//!
//! Each slot is a directory with a tree, its index and its packs. One rename makes it a workspace,
//! so no two attempts can take the same.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::tree::{Dir, remove_tree};
use crate::base::dirs::checkout_key;
use crate::base::dirs::entries;
use crate::base::{Result, dirs};

pub const POOL: &str = "pool";
const SHARED_CONTENTS: &str = "contents";
const MAX_TREES: usize = 16;
const MAX_TREES_OF_A_CHECKOUT: usize = 4;
/// The pool also takes no more than a tenth of the disk.
const MAX_BYTES: u64 = 16 << 30;
/// How long plain `gc` keeps a checkout's newest tree.
const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// The file systems on which every write moves a ctime: ext4, XFS and btrfs. On tmpfs a write
/// through a mapping does not, and a worker could leave content for the next.
const TRUSTED_CTIME: [u64; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];

/// The pool in one state directory.
#[derive(Debug, Clone)]
pub struct Pool {
    state: PathBuf,
}

/// A tree in the pool. Its name is its checkout's key, the time of its return and its size.
pub struct Slot {
    path: PathBuf,
    checkout: String,
    returned: i128,
    pub bytes: u64,
}

impl Slot {
    pub(super) fn open(&self) -> std::io::Result<Dir> {
        Dir::open(&self.path)
    }

    /// Moves it to `dir`, which must not exist. Returns whether it was still there.
    pub(super) fn lease(&self, dir: &Path) -> bool {
        fs::rename(&self.path, dir).is_ok()
    }
}

impl Pool {
    pub fn new(state: &Path) -> Self {
        Self { state: state.into() }
    }

    /// Whether trees can be recycled on the state's file system.
    pub fn is_usable(&self) -> bool {
        rustix::fs::statfs(&self.state)
            .is_ok_and(|disk| TRUSTED_CTIME.contains(&(disk.f_type as u64)))
    }

    /// The directory in which the workspaces of `checkout` find each other's packs.
    pub(super) fn contents_of(&self, checkout: &Path) -> PathBuf {
        self.state.join(SHARED_CONTENTS).join(checkout_key(checkout))
    }

    /// The trees, newest first.
    pub fn slots(&self) -> Vec<Slot> {
        let parse = |path: PathBuf| {
            let name = path.file_name()?.to_str()?;
            let [checkout, returned, bytes] = name.split('.').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Slot {
                checkout: checkout.into(),
                returned: returned.parse().ok()?,
                bytes: bytes.parse().ok()?,
                path,
            })
        };
        let mut slots: Vec<_> =
            entries(&self.state.join(POOL)).into_iter().filter_map(parse).collect();
        slots.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.returned));
        slots
    }

    /// The tree of `checkout` that was returned last.
    pub(super) fn newest(&self, checkout: &Path) -> Option<Slot> {
        let key = checkout_key(checkout);
        self.slots().into_iter().find(|slot| slot.checkout == key).filter(|_| self.is_usable())
    }

    /// The most bytes that the pool may hold. It holds none on a disk that is nearly full.
    pub fn capacity(&self) -> u64 {
        dirs::space(&self.state).map_or(0, |(free, total)| MAX_BYTES.min(total / 10).min(free))
    }

    /// Adds the slot at `dir`, and removes the oldest that are beyond the bounds.
    pub(super) fn add(&self, checkout: &Path, dir: &Path, bytes: u64) -> std::io::Result<()> {
        let pool = self.state.join(POOL);
        dirs::create_private(&pool).map_err(std::io::Error::other)?;
        fs::rename(
            dir,
            pool.join(format!(
                "{}.{}.{bytes}",
                checkout_key(checkout),
                Timestamp::now().as_nanosecond()
            )),
        )?;
        let beyond = self.beyond(MAX_TREES_OF_A_CHECKOUT, Duration::MAX);
        match beyond.is_empty() {
            true => Ok(()),
            false => self.remove(&beyond).map_err(std::io::Error::other),
        }
    }

    /// The trees that `gc` removes: all with `force`, and else all but each checkout's newest.
    pub fn spare(&self, force: bool) -> Vec<Slot> {
        self.beyond(usize::from(!force), LIFETIME)
    }

    fn beyond(&self, per_checkout: usize, lifetime: Duration) -> Vec<Slot> {
        let (mut room, mut kept, mut counts) = (self.capacity(), 0, HashMap::new());
        let oldest = Timestamp::now().as_nanosecond() - lifetime.as_nanos() as i128;
        let mut slots = self.slots();
        slots.retain(|slot| {
            let count: &mut usize = counts.entry(slot.checkout.clone()).or_default();
            let stays = *count < per_checkout
                && kept < MAX_TREES
                && slot.bytes <= room
                && slot.returned > oldest;
            if stays {
                (*count, kept, room) = (*count + 1, kept + 1, room - slot.bytes);
            }
            !stays
        });
        slots
    }

    /// Removes `slots`, what a killed removal left, and the packs that nothing needs any more.
    pub fn remove(&self, slots: &[Slot]) -> Result<()> {
        for slot in slots {
            // Nobody may lease a tree that is half removed.
            let doomed = slot.path.with_extension("removed");
            if fs::rename(&slot.path, &doomed).is_err() {
                remove_tree(&slot.path)?;
            }
        }
        let is_doomed = |path: &PathBuf| path.extension().is_some_and(|end| end == "removed");
        entries(&self.state.join(POOL))
            .into_iter()
            .filter(is_doomed)
            .try_for_each(|path| remove_tree(&path))?;
        for checkout in entries(&self.state.join(SHARED_CONTENTS)) {
            for pack in entries(&checkout)
                .into_iter()
                .filter(|pack| pack.metadata().is_ok_and(|pack| pack.nlink() == 1))
            {
                let _ = fs::remove_file(pack);
            }
            let _ = fs::remove_dir(checkout);
        }
        Ok(())
    }
}
