//! Kills processes and fills the state disk, at random.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::family::{self, Role};

const ROOM: u64 = 64 << 20;

#[derive(Default)]
pub struct Faults {
    pub kills: Mutex<BTreeMap<Role, usize>>,
    is_over: AtomicBool,
}

impl Faults {
    /// Strikes about every `pause` while `work` runs, and then gives the disk its room back.
    pub fn during(disk: &Path, pause: Duration, work: impl FnOnce(&Self)) {
        struct Ending<'a>(&'a Faults);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.is_over.store(true, Relaxed);
            }
        }
        let faults = Self::default();
        std::thread::scope(|scope| {
            scope.spawn(|| faults.strike(&tempfile::tempfile_in(disk).unwrap(), pause));
            work(Ending(&faults).0);
        });
        eprintln!("killed {:?}", faults.kills.lock().unwrap());
    }

    pub fn has_killed_each_role(&self) -> bool {
        self.kills.lock().unwrap().len() == 3
    }

    fn strike(&self, ballast: &File, pause: Duration) {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut below = |bound: usize| random.next_u64() as usize % bound;
        while !self.is_over.load(Relaxed) {
            // A little room lets an attempt get part of the way.
            leave_free(
                ballast,
                if below(5) == 0 { below(4) as u64 * below(96 << 10) as u64 } else { ROOM },
            );
            std::thread::sleep(pause * below(200) as u32 / 100);
            let role = [Role::Supervisor, Role::Engine, Role::Init][below(3)];
            let mut victims = family::living();
            victims.retain(|member| member.role() == Some(role));
            if !victims.is_empty() && victims[below(victims.len())].kill() {
                *self.kills.lock().unwrap().entry(role).or_default() += 1;
            }
        }
    }
}

pub fn leave_free(ballast: &File, bytes: u64) {
    let (disk, held) = (fstatvfs(ballast).unwrap(), ballast.metadata().unwrap().len());
    let wanted = (held + disk.f_bavail * disk.f_frsize).saturating_sub(bytes);
    match wanted.checked_sub(held) {
        // An attempt may have taken some of the room meanwhile.
        Some(more @ 1..) => _ = fallocate(ballast, FallocateFlags::empty(), held, more),
        _ => ballast.set_len(wanted).unwrap(),
    }
}
