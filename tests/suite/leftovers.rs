//! `no-leftovers`, under which `make test` runs.

use std::path::Path;
use std::process::Command;

use crate::support::{Ran, Run, can_confine, eventually};

const CHECK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/no-leftovers");

fn checked(script: &str) -> Command {
    let mut command = Command::new(CHECK);
    command.args(["sh", "-c", script]);
    command
}

/// Runs `script` as root of a private user and mount namespace. `$0` is the check.
fn with_mounts(script: &str) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    let script = format!("mount --make-rshared /; {script}");
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-ec", &script, CHECK]);
    command.current_dir(dir.path()).run()
}

#[test(anywhere)]
fn a_clean_run_keeps_its_status() {
    checked("true").run().exits(0).says("no process or mount was left");
    checked("sleep 0.2 & exit 3").run().exits(3).says("no process or mount was left");
}

#[test(anywhere)]
fn a_daemon_that_is_left_fails_the_run_and_is_ended() {
    let ran = checked("setsid env -i sleep 600 >/dev/null 2>&1 & echo $!").run();
    let pid = ran.stdout.trim();
    ran.exits(1).says(&format!("process {pid} was left behind: sleep 600"));
    assert!(!Path::new("/proc").join(pid).exists());
}

#[test(anywhere)]
fn a_process_that_another_started_meanwhile_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = checked("touch begun; until [ -e go ]; do sleep 0.05; done");
    let mut run = run.current_dir(dir.path()).spawn().unwrap();
    eventually("the run begins", || dir.path().join("begun").exists());
    let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();
    std::fs::write(dir.path().join("go"), "").unwrap();
    let (status, ended) = (run.wait().unwrap(), bystander.try_wait().unwrap());
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    assert_eq!((status.code(), ended), (Some(0), None));
}

#[test]
fn a_mount_that_is_left_fails_the_run_and_one_made_by_another_does_not() {
    if !can_confine() {
        return;
    }
    for leak in ["", "unshare -m --propagation=unchanged"] {
        let ran = with_mounts(&format!("mkdir own; $0 {leak} mount -t tmpfs none own"));
        ran.exits(1).says("/own was left behind");
    }
    let meanwhile = "mkdir other
        $0 sh -c 'touch begun; until [ -e go ]; do sleep 0.05; done' &
        until [ -e begun ]; do sleep 0.05; done
        mount -t tmpfs none other; touch go; wait $!";
    with_mounts(meanwhile).exits(0);
}
