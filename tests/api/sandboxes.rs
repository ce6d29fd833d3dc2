//! A sandbox without a command: its commands, its files and its forks.

use std::io::Read;
use std::time::Duration;

use immure::{Chunk, ErrorKind, Exec, FileKind, Policy, Run};

use crate::harness::{all_of, cli, harness, within};
use crate::support::{self, eventually, processes_with};

fn sh(script: &str) -> Exec {
    Exec::new(["sh", "-c", script])
}

#[test]
fn a_result_tells_a_status_from_a_timeout_and_a_refusal() {
    within(|test| support::as_each_user(test), async {
        let sandbox = Run::idle(".").label("task", "17").start().await.unwrap();
        assert_eq!(cli("ps --json --label task=17").json()[0]["id"], sandbox.id());

        let given = sh("cat; pwd; echo $WORD >&2; exit 124").stdin("in ").env("WORD", "w");
        let ran = sandbox.run(given.directory("/tmp").max_output(6)).await.unwrap();
        assert_eq!(
            (&ran.stdout[..], &ran.stderr[..], ran.truncated),
            (&b"in /tm"[..], &b"w\n"[..], true)
        );
        assert_eq!(
            (ran.status, ran.code, ran.timed_out, ran.refusal),
            (124, Some(124), false, None)
        );

        let ran = sandbox.run(sh("sleep 600").timeout(Duration::from_millis(50))).await.unwrap();
        assert_eq!((ran.status, ran.code, ran.timed_out), (124, None, true));
        let ran = sandbox.exec(["no-such-program"]).await.unwrap();
        assert_eq!(
            (ran.status, ran.code, ran.refusal.unwrap().errno()),
            (127, None, Some(libc::ENOENT))
        );
        let ran = sandbox.run(sh("true").user("0")).await.unwrap();
        assert_eq!(ran.refusal.unwrap().kind(), ErrorKind::Unsupported);
        assert_eq!(sandbox.exec(["a\0b"]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_process_is_streamed_steered_and_killed_when_dropped() {
    harness(async {
        let sandbox = Run::idle(".").start().await.unwrap();
        let mut exec = sh("cat; sleep 600").stdin("first");
        let (mut input, mut output) = (exec.input(), exec.output());
        let process = sandbox.spawn(exec).await.unwrap();
        assert_eq!(output.next().await, Some(Chunk::Stdout(b"first".into())));
        input.write("second").await.unwrap();
        assert_eq!(output.next().await, Some(Chunk::Stdout(b"second".into())));
        process.signal(0).unwrap_err();
        process.signal(libc::SIGTERM).unwrap();
        assert_eq!(process.wait().await.unwrap().status, 143);

        let mut exec =
            sh("until [ \"$(stty size)\" = '40 90' ]; do sleep 0.02; done; echo wide >&2")
                .terminal(24, 80);
        let (_input, output) = (exec.input(), exec.output());
        let process = sandbox.spawn(exec).await.unwrap();
        process.resize(40, 90);
        assert_eq!(all_of(output).await, "wide\r\n");

        let nap = format!("sleep '8{}'", std::process::id());
        let count = || processes_with(&nap.replace('\'', "")).len();
        let process = sandbox.spawn(sh(&format!("(setsid {nap} &); {nap}"))).await.unwrap();
        eventually("both sleep", || count() == 2);
        drop(process);
        eventually("none sleeps", || count() == 0);
    });
}

#[test]
fn files_are_streamed_and_errors_have_an_errno() {
    harness(async {
        let sandbox = Run::idle(".").start().await.unwrap();
        let file = sandbox.path("dir/file").mode(0o640);
        file.write_from(std::io::repeat(7).take(1_000_000)).await.unwrap();
        file.append("end").await.unwrap();
        let read = file.read_into(Vec::new()).await.unwrap();
        assert!(read == [&[7; 1_000_000][..], b"end"].concat());
        file.write("short").await.unwrap();
        file.rename("dir/moved").await.unwrap();
        sandbox.path("dir/sub").make_dir().await.unwrap();

        let (dir, moved) = (sandbox.path("dir"), sandbox.path("dir/moved"));
        let (listed, found) = (dir.list().await.unwrap(), moved.stat().await.unwrap());
        assert_eq!((&listed[0], listed[1].kind), (&found, FileKind::Directory));
        assert_eq!(
            (found.mode, found.size, moved.read().await.unwrap()),
            (0o640, 5, b"short".into())
        );
        assert_eq!(dir.remove().await.unwrap_err().errno(), Some(libc::ENOTEMPTY));
        dir.remove_all().await.unwrap();
        assert_eq!(moved.read().await.unwrap_err().errno(), Some(libc::ENOENT));
        assert_eq!(
            sandbox.path("/dev/zero").read().await.unwrap_err().kind(),
            ErrorKind::LimitExceeded
        );
    });
}

#[test]
fn a_sandbox_is_checkpointed_forked_resumed_and_reached() {
    harness(async {
        let origin = Run::idle(".").start().await.unwrap();
        origin.path("file").write("one").await.unwrap();
        let checkpoint = origin.checkpoint().await.unwrap();
        origin.path("file").write("two").await.unwrap();
        let early = Run::fork(origin.id(), Some(checkpoint)).start().await.unwrap();
        assert_eq!(early.path("file").read().await.unwrap(), b"one");
        assert_eq!(early.diff().await.unwrap(), origin.diff_at(checkpoint).await.unwrap());
        origin.apply_at(checkpoint).await.unwrap();
        assert_eq!(std::fs::read("file").unwrap(), b"one");

        origin.stop().await.unwrap();
        let serve = ["socat", "TCP-LISTEN:7000,fork", "SYSTEM:cat file"];
        let resumed = Run::resume(origin.id()).command(serve).start().await.unwrap();
        let port = resumed.publish(7000).await.unwrap();
        eventually("it answers", || {
            let (mut stream, mut said) =
                (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
            stream.read_to_string(&mut said).is_ok() && said == "two"
        });
        assert_eq!(Run::resume("absent").start().await.unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
fn a_sandbox_needs_no_checkout_and_its_users_need_an_image() {
    harness(async {
        let readme = std::fs::canonicalize("README.md").unwrap();
        let sandbox =
            Run::idle(".").policy(Policy::new().without_checkout()).start().await.unwrap();
        assert_eq!(sandbox.path(readme).stat().await.unwrap_err().kind(), ErrorKind::NotFound);
        for policy in [Policy::new().user("root"), Policy::new().writable_root()] {
            let refusal = Run::idle(".").policy(policy).start().await.unwrap_err();
            assert!(refusal.to_string().contains("needs an image"), "{refusal}");
        }
    });
}
