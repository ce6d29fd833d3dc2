//! A worker that runs wild harms only itself.

use std::io::{self, Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::rig::text;
use crate::size;
use crate::support::{self, World, eventually, processes_with};

/// None of its processes ever ends, so a scan of `/proc` cannot count more than there are at once.
const BOMB: &str = "
import os, time
while True:
    try:
        os.fork()
    except OSError:
        print(\"refused\")
        time.sleep(1)
";

/// Beside each wild worker runs another, which must be as able to work afterwards as during it.
fn with_bystander(test: impl Fn(&World, &dyn Fn())) {
    support::on_each_engine(|world| {
        world.detach(&["--name", "bystander"], "sleep 3600");
        let is_well =
            || drop(world.exec("bystander", "head -c 1M /dev/zero | cat >/tmp/file").ok());
        test(world, &is_well);
        is_well();
        assert_eq!(world.inspect("wild")["state"], "settled");
    });
}

fn peak_kibibytes(supervisor: &Child) -> u64 {
    let process = procfs::process::Process::new(supervisor.id() as i32).unwrap();
    process.status().unwrap().vmhwm.unwrap()
}

#[test]
fn a_flood_of_output_takes_neither_memory_nor_disk() {
    with_bystander(|world, is_well| {
        let total: u64 = size(10 << 30, 256 << 20);
        let mut run = world.worker(&["--name", "wild"], &format!("head -c {total} /dev/zero; cat"));
        let mut run =
            run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut stdout = run.stdout.take().unwrap();
        let mut read = |bytes| {
            assert_eq!(io::copy(&mut (&mut stdout).take(bytes), &mut io::sink()).unwrap(), bytes)
        };
        read(1 << 20);
        let early = peak_kibibytes(&run);
        is_well();
        read(total - (1 << 20));
        assert!(peak_kibibytes(&run) < early + 4096);
        assert!(run.wait().unwrap().success());
        let evidence = world.inspect("wild");
        let (kept, cap) =
            (evidence["size"].as_u64().unwrap(), evidence["limits"]["logs"].as_u64().unwrap());
        assert!(kept < cap + (1 << 20) && kept < total, "{kept} bytes are kept");
    });
}

#[test]
fn input_that_is_never_read_holds_up_only_its_writer() {
    with_bystander(|world, is_well| {
        let mut run = world.worker(&["--name", "wild"], "echo up; sleep 3600");
        let mut run =
            run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        run.stdout.as_mut().unwrap().read_exact(&mut [0; 3]).unwrap();
        let (mut stdin, written) = (run.stdin.take().unwrap(), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(bytes) = stdin.write(&[0; 4096]) {
                    written.fetch_add(bytes, Relaxed);
                }
            });
            eventually("the pipe is full", || written.load(Relaxed) >= 64 << 10);
            is_well();
            world.exec("wild", "true").ok();
            world.cli("stop wild").ok();
        });
        assert_eq!(run.wait().unwrap().code(), Some(128 + libc::SIGTERM));
        assert!(written.into_inner() < 4 << 20);
    });
}

#[test]
fn endless_forking_is_capped_and_then_ended() {
    with_bystander(|world, is_well| {
        let marker = format!("fork-{}", text(&world.dir));
        let bomb = format!("trap '' TERM; exec python3 -uc '{BOMB}' {marker}");
        let limit: &[&str] = size(&[], &["--limits", "rlimit", "--pids", "48"]);
        world.detach(&[&["--name", "wild", "--grace", "200ms"], limit].concat(), &bomb);
        world.await_output("wild", "refused");
        let cap = world.inspect("wild")["limits"]["pids"].as_u64().unwrap() as usize;
        let forked = processes_with(&marker).len();
        assert!((cap / 2..=cap + 1).contains(&forked), "{forked} processes under a cap of {cap}");
        is_well();
        world.cli("stop wild").ok();
        eventually("the supervisor leaves too", || processes_with(&marker).is_empty());
    });
}

#[test]
fn a_full_tmp_is_the_workers_own() {
    with_bystander(|world, is_well| {
        let policy = world.write(world.outside.join("policy.toml"), "limits.tmp = '16MiB'");
        let fill = "head -c 1G /dev/zero >/tmp/full; stat -c 'holds %s.' /tmp/full; sleep 3600";
        world.detach(&["--name", "wild", "--policy", text(&policy)], fill);
        world.await_output("wild", "holds 16777216.");
        world.cli("logs wild").says("No space left");
        is_well();
        world.exec("wild", "true").ok();
        world.cli("stop wild").ok();
    });
}
