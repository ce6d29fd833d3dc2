//! Limits on a host without a systemd user manager. The scope is proved in `tests/guest`.

use crate::refusals::assert_refused;
use crate::support::{Run, World, everywhere, on_each_engine, once};
use crate::{python, settled_as, text};

/// On a host with systemd, a scope is there to be had and nothing is refused.
fn has_scopes(world: &World) -> bool {
    world.cli("spec --plan").json()["limits"]["mode"] == "systemd"
}

#[test]
fn a_named_limit_is_enforced_by_a_scope_or_refused() {
    everywhere(|world| {
        for flags in [["--memory", "1g"], ["--cpus", "1"]] {
            if has_scopes(world) {
                world.sh(&flags, "true").ok();
                assert_eq!(world.inspect("last")["limits"]["mode"], "systemd");
            } else {
                assert_refused(world, &flags, &["cannot be enforced", "--limits rlimit"]);
            }
        }
        world.sh(&["--limits", "rlimit", "--cpus", "1"], "true").refused(&["--cpus"]);
    });
}

#[test]
fn memory_that_is_not_limited_is_said_in_one_line_and_recorded() {
    once(|world| {
        let flags: &[&str] = if has_scopes(world) { &["--limits", "rlimit"] } else { &[] };
        let ran = world.sh(flags, "true");
        assert_eq!(ran.exits(0).stderr.matches("memory is not limited").count(), 1);
        let evidence = world.inspect("last");
        assert!(evidence["gaps"].to_string().contains("memory is not limited"));
        assert_eq!(evidence["observed"]["rlimits"]["RLIMIT_NPROC"], 4096);
    });
}

#[test]
fn rlimits_cap_the_attempts_processes_and_each_ones_memory() {
    let program = python(
        "import os, resource
try: resource.setrlimit(resource.RLIMIT_NPROC, (64, 64))
except ValueError: print('not raised')
held, holder = os.pipe()
children = 0
try:
    while children < 24:
        if os.fork() == 0: os.close(holder); os.read(held, 1); os._exit(0)
        children += 1
except BlockingIOError: pass
print(children)
try: bytearray(96 << 20); print('allocated')
except MemoryError: print('no memory')",
    );
    everywhere(|world| {
        assert_eq!(world.sh(&["--limits", "rlimit"], &program).ok(), "24\nallocated");
        let ran = world.sh(
            &["--limits", "rlimit", "--pids", "8", "--memory", "64m"],
            &format!("exec {program}"),
        );
        // Init and Python count too, and so does the engine's process while it stays.
        let capped = [5, 6].map(|children| format!("not raised\n{children}\nno memory"));
        assert!(capped.contains(&ran.ok()), "{ran:?}");
    });
}

#[test]
fn a_worker_that_writes_past_the_disk_limit_is_stopped() {
    on_each_engine(|world| {
        world.write("large", vec![1; 3 << 20]);
        world.sh(&["--disk", "2m"], "head -c 1000000 /dev/urandom > small; sleep 1").ok();
        for place in [".", "~"] {
            let script = format!("head -c 4000000 /dev/urandom > {place}/more; exec sleep 600");
            world.sh(&["--disk", "2m", "--timeout", "60s"], &script).refused(&["2 MiB", "--disk"]);
            settled_as(world, "last", "cancelled");
        }
    });
}

#[test]
fn tmp_and_shared_memory_have_a_size() {
    on_each_engine(|world| {
        let policy = world.write(world.outside.join("policy.toml"), "[limits]\ntmp = \"1m\"\n");
        let script = "head -c 2000000 /dev/zero | tee /tmp/a /dev/shm/a >/dev/null";
        world.sh(&[], script).ok();
        let ran = world.sh(&["--policy", text(&policy)], script);
        assert_eq!(ran.exits(1).stderr.matches("No space left").count(), 2);
    });
}

#[test]
fn the_log_keeps_its_end_says_so_and_never_ends_the_run() {
    once(|world| {
        let policy = world.write(world.outside.join("policy.toml"), "[limits]\nlogs = \"64k\"\n");
        let whole = world.sh(&["--policy", text(&policy)], "seq 100000").ok();
        assert_eq!(whole.lines().count(), 100_000);
        let kept = world.immure(["logs"]).run();
        assert!((32 << 10..=64 << 10).contains(&kept.stdout.len()));
        assert!(whole.ends_with(&kept.says("start of stdout was dropped").ok()));
    });
}

#[test]
fn the_disk_limit_counts_open_unlinked_files_and_is_checked_at_the_end() {
    on_each_engine(|world| {
        world.write(".gitignore", "target\n");
        world.make_dir("target");
        let unlinked =
            |place| format!("exec 3> {place}/f; rm {place}/f; head -c 9M /dev/zero >&3; sleep");
        for script in
            [unlinked(".") + " 600", unlinked("target") + " 600", "head -c 9M /dev/zero > f".into()]
        {
            world
                .sh(&["--rm", "--disk", "2m", "--timeout", "60s"], &script)
                .refused(&["2 MiB", "--disk"]);
        }
        world.sh(&["--disk", "2m"], &(unlinked("/tmp") + " 1")).ok();
    });
}

#[test]
fn pids_alone_needs_no_systemd_and_the_default_holds_thousands_of_threads() {
    let threads = python(
        "import threading
threading.stack_size(65536)
done = threading.Event()
try:
    for _ in range(1500): threading.Thread(target=done.wait).start()
finally: done.set()",
    );
    everywhere(|world| {
        world.sh(&[], &threads).ok();
        let capped = world.worker(&["--pids", "64"], &threads).env("SYSTEMD_OFFLINE", "1").run();
        capped.exits(1).says("limit of 64 processes and threads; raise it with --pids");
    });
}
