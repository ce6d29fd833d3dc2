//! Many attempts, at once and in a row.

use std::time::{Duration, Instant};

use crate::aftermath::checked;
use crate::faults::Faults;
use crate::rig::{FINISHED, Started, apart, patiently};
use crate::size;
use crate::support::Who;

#[test]
fn attempts_at_once_leave_nothing_behind() {
    at_once(Who::User, size(200, 16));
}

#[test]
fn attempts_of_root_at_once_leave_nothing_behind() {
    at_once(Who::Root, size(200, 8));
}

#[test]
fn attempts_in_a_row_leave_nothing_behind() {
    in_a_row(Who::User, size(2000, 60));
}

#[test]
fn attempts_of_root_in_a_row_leave_nothing_behind() {
    in_a_row(Who::Root, size(200, 20));
}

fn at_once(who: Who, count: usize) {
    apart(who, 2 * count, |rig| {
        checked(rig, || {
            let mut runs: Vec<_> = (0..count).map(|number| rig.start(number)).collect();
            patiently(
                || "all are up".into(),
                || {
                    let ended =
                        runs.iter_mut().position(|run| run.child.try_wait().unwrap().is_some());
                    if let Some(at) = ended {
                        panic!("one ended early: {:?}", runs.remove(at).finish());
                    }
                    rig.requests.lock().unwrap().len() == count
                },
            );
            assert_eq!(rig.world.cli("ps --json").json().as_array().unwrap().len(), count);
            runs.pop().unwrap().finish().exits(FINISHED);

            // As the first wave goes on and ends, a second starts in the midst of the faults.
            Faults::during(&rig.disk, Duration::from_millis(60), |faults| {
                patiently(|| "each role is killed".into(), || faults.has_killed_each_role());
                runs.iter_mut().for_each(|run| drop(run.child.stdin.take()));
                runs.extend((count..2 * count).map(|number| rig.start(number)));
                runs.into_iter().map(Started::finish).for_each(drop);
            });
        });
    });
}

fn in_a_row(who: Who, count: usize) {
    apart(who, 10 * count.min(100) + count, |rig| {
        checked(rig, || {
            // The faults keep pace with the machine, so that about half of the attempts are hit.
            let began = Instant::now();
            (0..3).for_each(|number| _ = rig.start(number).finish().exits(FINISHED));
            Faults::during(&rig.disk, began.elapsed() / 3, |faults| {
                let (mut ran, mut finished, mut met_full_disk) = (0, 0, 0);
                while ran < count
                    || finished == 0
                    || met_full_disk == 0
                    || !faults.has_killed_each_role()
                {
                    assert!(ran < count + 1000, "the faults do not land");
                    let run = rig.start(ran).finish();
                    finished += usize::from(run.status == FINISHED);
                    met_full_disk += usize::from(run.stderr.contains("No space left"));
                    ran += 1;
                }
                eprintln!("{ran} in a row: {finished} finished, {met_full_disk} met the full disk");
            });
            rig.start(0).finish().exits(FINISHED);
        });
    });
}
