//! Kills `resume`, `apply --branch` and `gc` at random, on a disk that fills at random.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::faults::leave_free;
use crate::rig::apart;
use crate::size;
use crate::support::{Ran, Run, Who, World};

const ROOM: u64 = 64 << 20;
const COMMANDS: [&str; 3] = ["resume w -q -- touch more", "apply w --branch taken", "gc"];

#[test]
fn no_kill_and_no_full_disk_loses_work_or_leaves_a_store_that_cannot_be_removed() {
    apart(Who::User, 1, |rig| {
        let (world, filler) = (&rig.world, tempfile::tempfile_in(&rig.disk).unwrap());
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut below = |bound: u64| random.next_u64() % bound;
        // Each kill lands within the time that the command takes on this machine.
        work(world, 0);
        let durations = COMMANDS.map(|line| {
            let began = Instant::now();
            world.cli(line).ok();
            began.elapsed()
        });
        world.unconfined("git branch -D taken && $IMMURE gc --force").ok();

        let mut endings: BTreeMap<(&str, &str), usize> = BTreeMap::new();
        for trial in 1..=size(1000, 30) {
            work(world, trial);
            let is_killed =
                |endings: &BTreeMap<_, _>, line| endings.contains_key(&(line, "killed"));
            for which in [trial % 3, below(3) as usize] {
                let line = COMMANDS[which];
                let is_full = below(3) == 0;
                leave_free(&filler, if is_full { below(3) * below(48 << 10) } else { ROOM });
                let share = if is_killed(&endings, line) { below(120) as u32 } else { 10 };
                let ran = run_for(world, line, durations[which] * share / 100);
                assert!(!ran.stderr.contains("panicked"), "{ran:?}");
                let ending = match ran.status {
                    0 => "done",
                    137 => "killed",
                    _ if ran.stderr.contains("No space left") => "met the full disk",
                    _ => "refused",
                };
                *endings.entry((line, ending)).or_default() += 1;
            }
            if below(2) == 0 {
                leave_free(&filler, ROOM);
                assert_work_is_kept(world, trial);
            } else {
                // The records stay as the faults left them, for the removal below.
                let patch = world.cli("diff w");
                let branch = world.unconfined("git show taken:work").stdout;
                assert!(
                    patch.stdout.contains(&format!("+{trial}\n")) || branch == format!("{trial}\n"),
                    "{patch:?}"
                );
            }

            leave_free(&filler, 0);
            world
                .unconfined("find $IMMURE_HOME/attempts -maxdepth 1 -exec touch -d '-1 hour' {} +")
                .ok();
            world.cli("gc --force").ok();
            let left = "cd $IMMURE_HOME; find attempts workspaces homes live done -mindepth 1";
            assert_eq!(world.unconfined(left).ok(), "", "trial {trial}");
            leave_free(&filler, ROOM);
            world
                .unconfined(
                    "git branch -D taken; git fsck --strict --no-dangling && git gc -q --prune=now",
                )
                .ok();
        }
        eprintln!("{endings:#?}");
        assert!(COMMANDS.iter().all(|line| endings.contains_key(&(line, "killed"))));
    });
}

fn work(world: &World, trial: usize) {
    let script =
        format!("echo {trial} | tee work > ~/talk; git add work; git commit -qm 'Trial {trial}'");
    world.sh(&["--name", "w"], &script).ok();
}

fn run_for(world: &World, line: &str, time: Duration) -> Ran {
    let mut command = world.immure(line.split(' '));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(time);
    child.kill().unwrap();
    child.wait_with_output().unwrap().into()
}

/// The commit is on the branch, or the attempt still has it with its home and can bring it.
fn assert_work_is_kept(world: &World, trial: usize) {
    world.cli("reconcile").ok();
    world.cli("gc").ok();
    let on_branch = || world.unconfined("git show taken:work").stdout == format!("{trial}\n");
    if !on_branch() {
        let read = ["resume", "w", "-q", "--", "sh", "-c", "cat work ~/talk"];
        assert_eq!(world.immure(read).run().ok(), format!("{trial}\n{trial}"));
        world.cli("apply w --branch taken").ok();
    }
    assert!(on_branch(), "trial {trial}");
}
