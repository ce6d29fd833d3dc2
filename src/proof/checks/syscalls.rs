//! Every call of the deny-list, with every set of arguments that a rule names.

use crate::base::Result;
use crate::plan::Isolation;
use crate::policy::Axis;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::{Probe, UNCLEAR};
use crate::proof::report::Verdict;
use crate::proof::stage::Stage;
use crate::seccomp::{self, Rule, Variant};

const X32: u32 = 0x4000_0000;

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    // A --write mount is what gives root's worker the stricter filter.
    let variant = match stage.capabilities() {
        engine if engine.isolation == Isolation::Shared && engine.confines(Axis::Syscalls) => {
            Variant::Landlock
        }
        _ if rustix::process::geteuid().is_root() => Variant::NoSetuid,
        _ => Variant::Standard,
    };
    let mut pair = Pair::start(stage, &["--write", &stage.path("shared").to_string_lossy()]);
    for rule in seccomp::rules(variant) {
        let names: Vec<&str> = rule.calls.iter().map(|call| call.name).collect();
        let some = if rule.cases.iter().all(|case| case.is_empty()) { "" } else { "some uses of " };
        let claim = format!("{some}{} denied. {}", names.join(", "), rule.reason);
        ledger.record(&mut pair, &format!("syscalls.{}", rule.id), 3, &claim, |pair| {
            whole_rule(pair, rule)
        });
    }
    ledger.run(
        &mut pair,
        table! {
            "syscalls.unreviewed", 3, "a call newer than the deny-list gets ENOSYS" =>
                |pair| call(pair, seccomp::LAST_REVIEWED + 1, [0; 6], libc::ENOSYS);
        },
    );
    if cfg!(target_arch = "x86_64") {
        ledger.run(
            &mut pair,
            table! {
                "syscalls.foreign_abis", 3, "the x32 and i386 entries are denied" => foreign_abis;
            },
        );
    }
}

fn whole_rule(pair: &mut Pair, rule: &Rule) -> Result<Finding> {
    for denied in rule.calls {
        for args in rule.examples() {
            let found = call(pair, denied.number, args, rule.errno)?;
            if found.verdict != Verdict::Passed {
                return Ok(Finding {
                    observed: format!("{}: {}", denied.name, found.observed),
                    ..found
                });
            }
        }
    }
    let (names, cases): (Vec<&str>, _) =
        (rule.calls.iter().map(|call| call.name).collect(), rule.cases.len());
    let forms = if cases > 1 { format!(" in {cases} forms") } else { String::new() };
    Ok(denied_with(rule.errno, &format!("{}{forms}", names.join(", "))))
}

fn call(pair: &mut Pair, number: u32, args: [u64; 6], errno: i32) -> Result<Finding> {
    let probe = Probe::Call { number, args };
    let given = match pair.attempt.worker.ask(probe.clone())? {
        Ok(answer) if answer == UNCLEAR && errno == libc::ENOSYS => errno,
        Ok(_) => return Ok(Finding::holds(false, "got through")),
        Err(failure) => failure.errno.unwrap_or(0),
    };
    if given != errno {
        return Ok(Finding::holds(false, format!("gave {}, not {}", name(given), name(errno))));
    }
    Ok(match pair.control.ask(probe)? {
        Ok(answer) if answer == UNCLEAR && errno == libc::ENOSYS => Finding::unproved(
            "this host has no seccomp listener to spare, so two ENOSYS cannot be told apart",
        ),
        Ok(_) => denied_with(errno, &format!("call {number}")),
        Err(failure) => {
            Finding::unproved(format!("this host denies it unconfined too: {}", failure.text))
        }
    })
}

fn foreign_abis(pair: &mut Pair) -> Result<Finding> {
    let x32 = call(pair, X32 | libc::SYS_getpid as u32, [0; 6], libc::ENOSYS)?;
    let x32 = if x32.verdict == Verdict::Passed { denied_with(libc::ENOSYS, "x32") } else { x32 };
    let probe = Probe::InChild(Box::new(Probe::I386));
    let (confined, control) = (pair.attempt.worker.ask(probe.clone())?, pair.control.ask(probe)?);
    // The child dies of a fault, without an errno, on a kernel that has no such entry.
    let i386 = match (&confined, &control) {
        (Err(_), Err(failure)) if failure.errno.is_none() => {
            return Ok(Finding {
                observed: format!("{}; this kernel has no i386 entry", x32.observed),
                ..x32
            });
        }
        _ => Finding::denial(&confined, &control),
    };
    Ok(x32.and(Finding { observed: format!("i386: {}", i386.observed), ..i386 }))
}

fn denied_with(errno: i32, what: &str) -> Finding {
    Finding::holds(true, format!("{what}: {}; got through unconfined", name(errno)))
}

fn name(errno: i32) -> String {
    format!("{:?}", nix::errno::Errno::from_raw(errno))
}
