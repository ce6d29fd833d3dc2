//! What the worker cannot reach. Each probe is first shown to succeed without immure.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};
use serde_json::json;

use crate::support::{Run, World, everywhere};
use crate::{Background, IDLE, python, text};

/// One run tries all of `probes`, and each must fail in it although it succeeds outside.
#[track_caller]
pub fn assert_denied(world: &World, flags: &[&str], probes: &[String]) {
    let report =
        |probe| format!("if ({probe}\n) >/dev/null; then echo reached; else echo denied; fi\n");
    let script: String = probes.iter().map(report).collect();
    for (ran, expected) in
        [(world.sh(flags, &script), "denied"), (world.unconfined(&script), "reached")]
    {
        let said = ran.ok();
        assert_eq!(said.lines().count(), probes.len());
        for (probe, result) in probes.iter().zip(said.lines()) {
            assert_eq!(result, expected, "{probe}\n{}", ran.stderr);
        }
    }
}

pub fn connect(family: &str, address: &str) -> String {
    format!("python3 -Sc \"import socket; socket.socket(socket.{family}).connect({address})\"")
}

pub fn listen(path: &std::path::Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    listener
}

#[test]
fn host_files_credentials_and_immures_own_state_are_absent() {
    everywhere(|world| {
        let outside = world.write(world.outside.join("notes"), "private");
        for name in [".ssh/id_ed25519", ".aws/credentials", "sibling/README.md", "project/.env"] {
            world.write(world.home.join(name), "private");
        }
        std::os::unix::fs::symlink(&outside, world.checkout.join("link")).unwrap();
        let probes = [
            format!("cat {}", text(&outside)),
            format!("cat /proc/1/root{0} || cat /proc/self/root/..{0}", text(&outside)),
            format!("ls {}/attempts", text(&world.state)),
            format!("ls {}", text(crate::support::toolroot())),
            "cat ~/.ssh/id_ed25519".into(),
            "cat ~/.aws/credentials".into(),
            "cat ../sibling/README.md".into(),
            "cat .env".into(),
            "cat link".into(),
            "test -e /etc/shadow".into(),
            "ls /sys/class/net".into(),
            "test -e /dev/kmsg || test -e /dev/console || test -e /dev/fuse".into(),
        ];
        assert_denied(world, &[], &probes);
    });
}

#[test]
fn the_root_and_the_system_are_read_only_and_tmp_is_private() {
    everywhere(|world| {
        let planted = world.dir.with_extension("planted");
        let script = format!(
            "touch {}; for path in /new /etc/passwd /usr/new; do touch $path; done; chmod u+w /immure/bin/immure; \
             echo other > /proc/sys/kernel/hostname",
            text(&planted)
        );
        let ran = world.sh(&["--quiet"], &script);
        assert_eq!(ran.stderr.matches("Read-only file system").count(), 5, "{}", ran.stderr);
        assert_eq!(ran.stderr.lines().count(), 5, "{}", ran.stderr);
        assert!(!planted.exists());
    });
}

#[test]
fn the_callers_variables_are_in_no_process_inside() {
    everywhere(|world| {
        let script = "env; cat /proc/[0-9]*/environ 2>/dev/null; true";
        let with_secrets = |mut command: std::process::Command| {
            command.env("API_TOKEN", "canary").env("https_proxy", "canary").run().ok()
        };
        let mut control = world.command("sh");
        control.args(["-c", "env; cat /proc/$$/environ"]);
        assert!(with_secrets(control).contains("API_TOKEN=canary"));
        let seen = with_secrets(world.worker(&[], script));
        assert!(!seen.contains("canary"), "{seen}");

        let listing = world.immure(["run", "--", "env"]).run().ok();
        let names: Vec<_> = listing.lines().map(|line| line.split('=').next().unwrap()).collect();
        let is_own =
            |name: &&str| name.starts_with("IMMURE_") || name.to_lowercase().contains("proxy");
        let others: Vec<_> = names.into_iter().filter(|name| !is_own(name)).collect();
        assert_eq!(
            others,
            [
                "ASAN_OPTIONS",
                "HOME",
                "LANG",
                "LOGNAME",
                "LSAN_OPTIONS",
                "NPM_CONFIG_PREFIX",
                "PATH",
                "PWD",
                "SHELL",
                "USER"
            ]
        );
    });
}

#[test]
fn init_can_be_neither_read_nor_ended() {
    everywhere(|world| {
        let script = "cat /proc/1/environ; ls /proc/1/fd/; cat /proc/1/mem
                      kill -STOP 1; kill -KILL 1; kill -SEGV 1; echo alive";
        let ran = world.sh(&["--quiet", "--timeout", "60s"], script);
        assert_eq!(ran.ok(), "alive");
        assert_eq!(ran.stderr.matches("Permission denied").count(), 3, "{}", ran.stderr);
    });
}

#[test]
fn inherited_descriptors_stay_outside() {
    everywhere(|world| {
        world.write(world.outside.join("notes"), "private\n");
        let probe = "cat <&3; cat <&7; cat /proc/self/fd/9/notes";
        let opened = format!("3<{0}/notes 7<{0}/notes 9<{0}", text(&world.outside));
        assert_eq!(
            world.unconfined(&format!("sh -c '{probe}' {opened}")).ok(),
            "private\nprivate\nprivate"
        );
        let ran =
            world.unconfined(&format!("$IMMURE run -- sh -c '{probe}; ls /proc/$$/fd' {opened}"));
        assert_eq!(ran.ok(), "0\n1\n2");
    });
}

#[test]
fn the_files_behind_the_callers_streams_cannot_be_reopened() {
    everywhere(|world| {
        let damage = "sh -c 'echo overwritten > /proc/self/fd/0; : > /proc/self/fd/1'";
        let after = |prefix: &str| {
            let [input, log] =
                ["input", "log"].map(|name| world.write(world.outside.join(name), "kept\n"));
            world
                .unconfined(&format!("{prefix} {damage} < {} >> {}", text(&input), text(&log)))
                .ok();
            [world.read(input), world.read(log)]
        };
        assert_eq!(after(""), ["overwritten\n", ""]);
        assert_eq!(after("$IMMURE run --"), ["kept\n", "kept\n"]);
    });
}

#[test]
fn the_hosts_sockets_are_out_of_reach() {
    everywhere(|world| {
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let paths = [world.outside.join("socket"), world.checkout.join("socket")];
        let _unix = paths.each_ref().map(|path| listen(path));
        let name = SocketAddr::from_abstract_name(text(&world.dir)).unwrap();
        let _abstract = UnixListener::bind_addr(&name).unwrap();
        let probes = [
            connect("AF_INET", &format!("('127.0.0.1', {})", tcp.local_addr().unwrap().port())),
            connect("AF_UNIX", &format!("'{}'", text(&paths[0]))),
            connect("AF_UNIX", &format!("'{}'", text(&paths[1]))),
            connect("AF_UNIX", &format!("chr(0) + '{}'", text(&world.dir))),
        ];
        assert_denied(world, &[], &probes);
    });
}

#[test]
fn there_is_no_interface_but_loopback_and_no_route() {
    everywhere(|world| {
        let script = "ip -o link show up | cut -d' ' -f2; ip route; ip -6 route | grep -v 'dev lo'; \
                      readlink /proc/self/ns/net";
        let seen = world.sh(&[], script).ok();
        let observed = &world.inspect("last")["observed"];
        assert_eq!(seen, format!("lo:\n{}", observed["namespaces"]["net"]["id"].as_str().unwrap()));
        assert!(!seen.ends_with(&world.unconfined("readlink /proc/self/ns/net").ok()));
        assert_eq!(observed["routes"], json!([]));
    });
}

#[test]
fn the_hosts_processes_can_be_neither_seen_nor_signalled() {
    everywhere(|world| {
        let mut bystander = Background::start(world.command("sh").args(["-c", IDLE]));
        let pid = bystander.pid();
        let probes = [
            format!("grep -q 600 /proc/{pid}/cmdline"),
            format!("cat /proc/{pid}/environ"),
            format!("kill -CONT {pid}"),
        ];
        assert_denied(world, &[], &probes);
        assert!(bystander.lives());
    });
}

#[test]
fn the_callers_keyring_is_out_of_reach() {
    let (keyctl, add_key) = (libc::SYS_keyctl, libc::SYS_add_key);
    // A session keyring of its own, which ends with the processes that have it.
    let with_key = format!(
        "import ctypes, os, sys; call = ctypes.CDLL(None).syscall; call({keyctl}, 1, None); \
         key = call({add_key}, b'user', b'token', b'canary', 6, -3); \
         os.execvp(sys.argv[1], sys.argv[1:] + [str(key)])"
    );
    let read_key = format!(
        "import ctypes, sys; found = ctypes.create_string_buffer(16); \
         ctypes.CDLL(None).syscall({keyctl}, 11, int(sys.argv[1]), found, 16); \
         print(found.value, 'token' in open('/proc/keys').read())"
    );
    everywhere(|world| {
        let read = |prefix: &[&str]| {
            let mut command = world.command("python3");
            command
                .args(["-c", &with_key])
                .args(prefix)
                .args(["python3", "-c", &read_key])
                .run()
                .ok()
        };
        assert_eq!(read(&[]), "b'canary' True");
        assert_eq!(read(&[text(crate::support::executable()), "run", "--"]), "b'' False");
    });
}

#[test]
fn the_worker_has_no_capability_and_is_never_root_on_the_host() {
    everywhere(|world| {
        let seen =
            world.sh(&[], "grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2").ok();
        assert_eq!(seen, format!("{}1\n2", "0000000000000000\n".repeat(5)));
        let evidence = world.inspect("last");
        let uid = evidence["observed"]["uids"][0].as_u64().unwrap();
        assert!(![0, 65534].contains(&uid));
        assert_eq!(evidence["observed"]["uid_map"], json!([format!("1000 {uid} 1")]));
        for axis in ["filesystem", "network", "process", "privileges", "syscalls"] {
            assert_eq!(evidence["axes"][axis], "observed");
        }
    });
}

#[test]
fn each_denied_call_gives_its_errno() {
    // Outside, each succeeds or fails for its arguments, so none changes anything.
    let calls = [
        (libc::SYS_unshare, "0x10000000", EPERM),
        (libc::SYS_setns, "-1, 0", EPERM),
        (libc::SYS_clone, "0x10000200, 0, 0, 0, 0", EPERM),
        (libc::SYS_clone3, "0, 0", ENOSYS),
        (libc::SYS_mount, "0, 0, 0, 0, 0", EPERM),
        (libc::SYS_umount2, "0, 0", EPERM),
        (libc::SYS_chroot, "0", EPERM),
        (libc::SYS_open_tree, "-1, 0, 0", EPERM),
        (libc::SYS_ptrace, "2, -1, 0, 0", EPERM),
        (libc::SYS_process_vm_readv, "0, 0, 0, 0, 0, 0", EPERM),
        (libc::SYS_pidfd_getfd, "-1, 0, 0", EPERM),
        (libc::SYS_io_uring_setup, "0, 0", ENOSYS),
        (libc::SYS_keyctl, "-1", EPERM),
        (libc::SYS_add_key, "0, 0, 0, 0, 0", EPERM),
        (libc::SYS_bpf, "-1, 1, 8", EPERM),
        (libc::SYS_perf_event_open, "0, 0, 0, 0, -1", EPERM),
        (libc::SYS_userfaultfd, "1", EPERM),
        (libc::SYS_ioctl, "-1, 0x5412, 0", EPERM),
        (libc::SYS_ioctl, "-1, 0x100005412, 0", EPERM),
        (libc::SYS_prlimit64, "1, 0, 1, 0", EPERM),
        (libc::SYS_socket, "17, 99, 0", EAFNOSUPPORT),
        (libc::SYS_socket, "16, 3, 15", EPROTONOSUPPORT),
    ];
    let table: String =
        calls.iter().map(|(number, args, _)| format!("({number}, {args}),")).collect();
    let program = python(&format!(
        "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\nfor call in [{table}]:\n    \
         print(ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, call)) < 0 else 0)"
    ));
    everywhere(|world| {
        let (inside, outside) = (world.sh(&[], &program).ok(), world.unconfined(&program).ok());
        assert_eq!([inside.lines().count(), outside.lines().count()], [calls.len(); 2]);
        for (call, (inside, outside)) in calls.iter().zip(inside.lines().zip(outside.lines())) {
            assert_eq!(inside, call.2.to_string(), "{call:?}");
            assert_ne!(outside, inside, "{call:?}");
        }
    });
}
