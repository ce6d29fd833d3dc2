//! Starting, talking to and ending an attempt.

use std::pin::pin;
use std::process::Stdio;
use std::task::{Context, Waker};
use std::time::Duration;

use immure::{Axis, Chunk, Ending, Engine, Event, Grant, Policy, Run, State};

use crate::harness::{again, all_of, block_on, cli, harness, is_inner, sh, within};
use crate::support::{self, eventually, processes_with};

/// A worker that ignores SIGTERM and leaves a daemon, and the words by which to find them.
fn stubborn() -> (Run, String) {
    // Quoted, so that the shell's own command line does not hold the marker.
    let nap = format!("sleep '9{}'", std::process::id());
    (sh(&format!("trap '' TERM; setsid {nap} & echo up; {nap}")), nap.replace('\'', ""))
}

#[test]
fn input_output_and_status_pass_through() {
    within(|test| support::everywhere(test), async {
        let mut run = sh("echo $NOTE >&2; cat; exit 3").policy(Policy::new().env("NOTE", "hello"));
        let (mut input, mut output) = (run.input(), run.output());
        let attempt = run.start().await.unwrap();
        assert_eq!(output.next().await, Some(Chunk::Stderr(b"hello\n".into())));
        assert_eq!(attempt.evidence().await.unwrap().state(), State::Running);
        input.write("typed").await.unwrap();
        assert_eq!(output.next().await, Some(Chunk::Stdout(b"typed".into())));
        drop(input);
        assert_eq!(output.next().await, None);

        let evidence = attempt.wait().await.unwrap();
        assert_eq!((evidence.ending(), evidence.status()), (Some(Ending::Exited), Some(3)));
        let ours: serde_json::Value = serde_json::from_str(&evidence.to_json()).unwrap();
        assert_eq!(ours, cli(&format!("inspect --json {}", attempt.id())).json());
    });
}

#[test]
fn dropping_the_handle_settles_the_attempt() {
    within(|test| support::everywhere(test), async {
        let (mut run, marker) = stubborn();
        let mut output = run.output();
        let attempt = run.name("dropped").start().await.unwrap();
        output.next().await.unwrap();
        support::eventually("both sleep", || processes_with(&marker).len() == 2);
        drop(attempt);
        assert_eq!(processes_with(&marker), [0; 0]);
        let evidence = cli("inspect dropped --json").json();
        assert_eq!(
            (&evidence["state"], &evidence["outcome"]["kind"]),
            (&"settled".into(), &"cancelled".into())
        );
    });
}

#[test]
fn dropping_the_start_leaves_nothing_running() {
    harness(async {
        let (mut run, marker) = stubborn();
        let mut events = run.events();
        {
            let mut start = pin!(run.start());
            assert!(start.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            assert!(matches!(events.next().await, Some(Event::Starting)));
        }
        assert_eq!(processes_with(&marker), [0; 0]);
        assert_eq!(cli("ps --json").json(), serde_json::json!([]));
    });
}

#[test]
fn the_deadline_holds_after_the_callers_runtime_is_gone() {
    harness(async {
        let run = sh("sleep 600").policy(Policy::new().timeout(Duration::from_secs(1)));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let attempt = runtime.block_on(run.start()).unwrap();
        drop(runtime);
        eventually("it settles unpolled", || cli("inspect --json").json()["state"] == "settled");
        let evidence = attempt.wait().await.unwrap();
        assert_eq!((evidence.ending(), evidence.status()), (Some(Ending::Deadline), Some(124)));
    });
}

#[test]
fn the_worker_dies_with_a_killed_harness() {
    if is_inner() {
        let _attempt = block_on(stubborn().0.start()).unwrap();
        return std::thread::sleep(Duration::from_secs(120));
    }
    support::once(|world| {
        let mut harness = again(world).stdout(Stdio::null()).spawn().unwrap();
        let marker = format!("sleep 9{}", harness.id());
        eventually("the worker runs", || processes_with(&marker).len() > 1);
        harness.kill().unwrap();
        harness.wait().unwrap();
        eventually("the worker is gone", || processes_with(&marker).is_empty());
        assert_eq!(world.inspect("last")["state"], "unknown");
        world.cli("reconcile").ok();
        assert_eq!(world.inspect("last")["state"], "settled");
    });
}

#[test]
fn stop_gives_the_worker_its_grace() {
    harness(async {
        let mut run = sh("trap 'echo tidied; exit' TERM; echo up; sleep 600 & wait");
        let mut output = run.output();
        let attempt = run.start().await.unwrap();
        output.next().await.unwrap();
        let (waited, stopped) = tokio::join!(attempt.wait(), attempt.stop());
        assert_eq!(waited.unwrap().ending(), Some(Ending::Cancelled));
        assert_eq!(stopped.unwrap().state(), State::Settled);
        assert_eq!(all_of(output).await, "tidied\n");
    });
}

#[test]
fn output_that_nobody_reads_holds_up_only_the_worker() {
    harness(async {
        let mut stalled = sh("yes");
        let _unread = stalled.output();
        let stalled = stalled.start().await.unwrap();
        assert_eq!(stalled.exec(["true"]).await.unwrap().status, 0);
        stalled.stop().await.unwrap();

        let mut abandoned = sh("head -c 4000000 /dev/zero");
        drop(abandoned.output());
        assert_eq!(abandoned.start().await.unwrap().wait().await.unwrap().status(), Some(0));
    });
}

#[test]
fn exec_shares_the_confinement_and_bounds_its_output() {
    harness(async {
        let attempt = sh("sleep 600").start().await.unwrap();
        let script =
            "echo shared >/tmp/note; echo $IMMURE_ATTEMPT; echo oops >&2; sleep 600 & exit 7";
        let first = attempt.exec(["sh", "-c", script]).await.unwrap();
        assert_eq!((first.status, &first.stderr[..], first.truncated), (7, &b"oops\n"[..], false));
        assert_eq!(first.stdout.trim_ascii(), attempt.id().as_bytes());
        assert_eq!(attempt.exec(["cat", "/tmp/note"]).await.unwrap().stdout, b"shared\n");
        assert_eq!(attempt.exec(["no-such-program"]).await.unwrap().status, 127);
        let flood = attempt.exec(["head", "-c", "20M", "/dev/zero"]).await.unwrap();
        assert_eq!((flood.status, flood.stdout.len(), flood.truncated), (0, 16 << 20, true));

        let time = format!("8{}", std::process::id());
        let sleepers = || processes_with(&format!("sleep {time}")).len();
        let mut abandoned = Box::pin(attempt.exec(["sleep", &time]));
        assert!(abandoned.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        eventually("the command runs", || sleepers() == 1);
        drop(abandoned);
        eventually("the command is killed", || sleepers() == 0);

        attempt.stop().await.unwrap();
        assert!(attempt.exec(["true"]).await.unwrap_err().to_string().contains("not running"));
    });
}

#[test]
fn a_bad_request_is_refused_and_leaves_no_record() {
    harness(async {
        let with = |policy| sh("true").policy(policy);
        let refusals = [
            (Run::new("nowhere", ["true"]), "cannot find nowhere"),
            (Run::new(".", [""; 0]), "nothing to run"),
            (sh("true").name("a/b"), "cannot name an attempt"),
            (with(Policy::new().timeout(Duration::MAX)), "length of time"),
            (with(Policy::new().read("/proc")), "/proc"),
            (
                with(Policy::new().grant(Grant::tunnel("t", ["a b"]))),
                "the grant \"t\" is not valid",
            ),
            (
                with(Policy::new().grant(Grant::port("p", 80, "127.0.0.1:1").url_env("U"))),
                "url_env",
            ),
            (with(Policy::new().engine(Engine::Direct)).without(Axis::Network), "filesystem"),
        ];
        for (run, words) in refusals {
            let error = run.start().await.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        assert!(Policy::from_toml("\nlimit = 1").unwrap_err().to_string().contains("line 2"));
        cli("lockdown on").ok();
        assert!(sh("true").start().await.unwrap_err().to_string().contains("lockdown"));
        assert_eq!(cli("ps --all --json").json(), serde_json::json!([]));
    });
}

#[test]
fn many_attempts_leave_no_descriptor_thread_or_child_in_the_harness() {
    within(|test| support::on_each_engine(test), async {
        let held = || {
            ["fd", "task"]
                .map(|list| std::fs::read_dir(format!("/proc/self/{list}")).unwrap().count())
        };
        let batch = || {
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| {
                        block_on(async {
                            let attempt = sh("sleep 600").start().await.unwrap();
                            assert_eq!(attempt.exec(["true"]).await.unwrap().status, 0);
                            attempt.remove().await.unwrap();
                        })
                    });
                }
            })
        };
        batch();
        let [descriptors, threads] = held();
        batch();
        eventually("all is given back", || held()[0] <= descriptors && held()[1] <= threads);
        let me = std::process::id() as i32;
        let all = procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok());
        assert_eq!(
            all.filter(|stat| stat.ppid == me).map(|stat| stat.comm).collect::<Vec<_>>(),
            [""; 0]
        );
        assert_eq!(cli("ps --all --json").json(), serde_json::json!([]));
    });
}
