//! What Landlock restricts beyond its three axes, and the host that it is for.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::hello_server;
use crate::support::{Run, Who, across, free_port, is_root};

#[test]
fn it_reaches_no_server_but_the_relay_and_signals_no_bystander() {
    across(&[Who::User], &["landlock"], |w| {
        // Landlock opens the relay's port numbers on every address, and the kernel picks those.
        let server = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
        let (port, socket) = (server.local_addr().unwrap().port(), w.outside.join("socket"));
        let _listener = UnixListener::bind(&socket).unwrap();
        w.own(&socket);
        let mut bystander = w.command("sleep").arg("600").spawn().unwrap();
        let python = |code: &str| format!("python3 -c 'from socket import *; {code}'");
        let probes = [
            python(&format!("create_connection((\"127.0.0.1\", {port}))")),
            python(&format!("socket(AF_UNIX).connect(\"{}\")", socket.display())),
            python("socket(AF_INET, SOCK_DGRAM)"),
            python("socket().bind((\"127.0.0.1\", 0))"),
            format!("kill -0 {}", bystander.id()),
            format!("cat /proc/{}/environ", bystander.id()),
            format!("cat '{}/README.md'", w.checkout.display()),
        ];
        let script: String = (probes.iter().enumerate())
            .map(|(n, probe)| format!("({probe}) >/dev/null 2>&1 && printf {n}\n"))
            .collect();
        let (control, confined) = (w.unconfined(&script), w.sh(&[], &script));
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        assert_eq!((control.stdout.as_str(), confined.stdout.as_str()), ("0123456", ""));
    });
}

#[test]
fn another_user_of_the_host_cannot_use_the_workers_grants() {
    across(&[Who::User], &["landlock"], |w| {
        if !is_root() {
            return crate::support::unproved("being another user needs root");
        }
        let server = hello_server();
        let id = w.detach(&["--allow", &server], "sleep 600");
        let proxy = w.exec(&id, "echo $HTTP_PROXY").ok();
        let fetch = ["-s", "--proxy", &proxy, &format!("http://{server}/")];
        assert_eq!(w.command("curl").args(fetch).run().ok(), "hello");
        assert_eq!(Command::new("curl").env_clear().uid(4243).args(fetch).run().stdout, "");
    });
}

#[test]
fn a_host_without_user_namespaces_is_pointed_to_it_and_runs_it() {
    across(&[Who::User], &["crun"], |w| {
        let forbidding = |run: &str| {
            // The outer namespace allows one more, and the inner one takes it.
            let script = format!(
                "echo 1 > /proc/sys/user/max_user_namespaces; unshare --map-user=7 --map-group=7 \"$IMMURE\" {run}"
            );
            w.command("unshare").args(["-Ur", "sh", "-c", &script]).run()
        };
        let way = "--engine landlock --without process --without network";
        forbidding("run -- echo ran").refused(&["user namespace", way]);
        assert_eq!(forbidding(&format!("run {way} -- echo ran")).ok(), "ran");
    });
}

#[test]
fn a_mount_around_the_checkout_is_refused_since_nothing_could_cover_it() {
    across(&[Who::User], &["landlock"], |w| {
        let checkout = w.make_dir(w.outside.join("project"));
        let run = |flags: &[&str]| w.worker(flags, "true").current_dir(&checkout).run();
        run(&[]).ok();
        run(&["--read", ".."]).refused(&["cannot hide", "is given"]);
    });
}
