//! A user's world for black-box tests: a home, a git checkout and a state directory of its own.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod debian;
mod far;
mod host;
mod ran;
mod server;
#[allow(unsafe_code)]
mod sys;
mod watchdog;
mod world;

use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use debian::{Mirror, debian};
pub use far::{Far, with_far_host};
pub use host::{can_confine, executable, installed, is_root, recent_node, toolroot, unproved};
pub use ran::{Ran, Run};
pub use server::{hello_server, server};
pub use watchdog::Watchdog;
pub use world::{Who, World};

/// The engines that take the whole plan, image and all.
pub const OCI_ENGINES: [&str; 2] = ["crun", "podman"];

/// Prepares the calling thread for the test `name`. Every `#[test]` calls this first.
pub fn begin_test(name: &'static str) -> Watchdog {
    sys::reset_inherited_signals();
    let is_long = std::env::var_os("IMMURE_TEST_SOAK").is_some_and(|form| form == "long");
    Watchdog::start(name, Duration::from_mins(if is_long { 240 } else { 15 }))
}

/// On crun, as an ordinary user.
pub fn once(test: impl Fn(&World)) {
    across(&[Who::User], &["crun"], test);
}

pub fn as_each_user(test: impl Fn(&World)) {
    across(&[Who::User, Who::Root], &["crun"], test);
}

pub fn on_each_engine(test: impl Fn(&World)) {
    across(&[Who::User], &OCI_ENGINES, test);
}

/// On crun and podman, as an ordinary user and as root.
pub fn everywhere(test: impl Fn(&World)) {
    across(&[Who::User, Who::Root], &OCI_ENGINES, test);
}

pub fn across(users: &[Who], engines: &[&str], test: impl Fn(&World)) {
    if !can_confine() {
        return;
    }
    for who in users {
        if *who == Who::Root && !is_root() {
            host::say_unproved("the half for root needs root");
            continue;
        }
        for engine in engines {
            eprintln!("-- {engine}, as {who:?}");
            test(&World::new(*who, engine));
        }
    }
}

/// Waits for a condition, so that no test depends on how fast the machine is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < end, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A port that is free, and stays so: the kernel picks from a higher range, and this never repeats.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The host's live processes whose command line holds `marker`.
pub fn processes_with(marker: &str) -> Vec<i32> {
    let pids = std::fs::read_dir("/proc").unwrap().flatten();
    let has_marker = |pid: &i32| {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).replace('\0', " ").contains(marker)
    };
    pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(has_marker).collect()
}

/// Only for a process that the test itself caused to start.
pub fn signal(pid: impl TryInto<i32>, signal: rustix::process::Signal) {
    let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}
