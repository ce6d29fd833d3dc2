//! Runs the compiled programs of both architectures in a small BPF interpreter. That the kernel
//! agrees is shown by `immure proof`.

use libc::{EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
use libseccomp::{ScmpArch, ScmpSyscall};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Variant::{Landlock, NoSetuid, Standard};
use super::*;

const ALL: [Variant; 3] = [Standard, NoSetuid, Landlock];
const HIGH: u64 = 0xDEAD_0000_0000;
const ALLOWED: i32 = 0;

struct Machine {
    arch: ScmpArch,
    audit: u32,
    programs: [&'static [u8]; 3],
}

macro_rules! programs {
    ($arch:literal) => {
        [
            include_bytes!(concat!(env!("OUT_DIR"), "/standard.", $arch, ".bpf")),
            include_bytes!(concat!(env!("OUT_DIR"), "/no_setuid.", $arch, ".bpf")),
            include_bytes!(concat!(env!("OUT_DIR"), "/landlock.", $arch, ".bpf")),
        ]
    };
}

static MACHINES: [Machine; 2] = [
    Machine { arch: ScmpArch::X8664, audit: 0xC000_003E, programs: programs!("x86_64") },
    Machine { arch: ScmpArch::Aarch64, audit: 0xC000_00B7, programs: programs!("aarch64") },
];

/// The errno that `program` gives, or [`ALLOWED`].
fn verdict(program: &[u8], audit: u32, number: u32, args: &[u64]) -> i32 {
    let mut words = vec![number, audit, 0, 0];
    words.extend(args.iter().flat_map(|arg| [*arg as u32, (arg >> 32) as u32]));
    words.resize(16, 0);
    let (mut at, mut held) = (0, 0);
    loop {
        let [op, _, yes, no, k @ ..] = program.as_chunks::<8>().0[at];
        let k = u32::from_le_bytes(k);
        let branch = |taken| usize::from(if taken { yes } else { no });
        at += 1;
        match op {
            0x20 => held = words[k as usize / 4],
            0x54 => held &= k,
            0x05 => at += k as usize,
            0x15 => at += branch(held == k),
            0x25 => at += branch(held > k),
            0x35 => at += branch(held >= k),
            0x06 if k == libc::SECCOMP_RET_ALLOW => return ALLOWED,
            0x06 if k & !0xFFFF == libc::SECCOMP_RET_ERRNO => return (k & 0xFFFF) as i32,
            _ => panic!("unexpected instruction {op:#x} with operand {k:#x}"),
        }
    }
}

fn native_verdict(variant: Variant, number: u32, args: &[u64]) -> i32 {
    let native = MACHINES.iter().find(|machine| machine.arch == ScmpArch::native()).unwrap();
    verdict(program(variant), native.audit, number, args)
}

/// Checks each of the space-separated `calls` on every architecture that has it.
#[track_caller]
fn expect(variants: &[Variant], calls: &str, args: &[u64], errno: i32) {
    for (machine, name) in MACHINES.iter().flat_map(|m| calls.split(' ').map(move |c| (m, c))) {
        let by_name =
            || ScmpSyscall::from_name_by_arch(name, machine.arch).unwrap().as_raw_syscall();
        let Ok(number) = u32::try_from(name.parse().unwrap_or_else(|_| by_name())) else {
            continue;
        };
        for &variant in variants {
            let got = verdict(machine.programs[variant as usize], machine.audit, number, args);
            assert_eq!(got, errno, "{name}{args:x?} in {variant:?} on {:?}", machine.arch);
        }
    }
}

#[test]
fn whole_calls_are_denied_with_the_errno_that_programs_fall_back_on() {
    for calls in [
        "unshare setns mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig",
        "fsmount fspick mount_setattr 467 open_by_handle_at ptrace process_vm_readv",
        "process_vm_writev pidfd_getfd kcmp keyctl add_key request_key bpf perf_event_open",
        "userfaultfd init_module finit_module delete_module kexec_load kexec_file_load syslog",
    ] {
        expect(&ALL, calls, &[], EPERM);
    }
    expect(&ALL, "clone3 io_uring_setup io_uring_enter io_uring_register 457 458", &[], ENOSYS);
    expect(&ALL, "read write execve futex seccomp pidfd_open close_range 462 469", &[], ALLOWED);
}

#[test]
fn unreviewed_calls_and_foreign_abis_get_enosys() {
    expect(&ALL, "470 512 1000 1073741863", &[], ENOSYS);
    let (i386, arm) = (0x4000_0003, 0x4000_0028);
    for program in MACHINES.iter().flat_map(|machine| machine.programs) {
        for (audit, number) in [(i386, 20), (i386, 310), (arm, 20)] {
            assert_eq!(verdict(program, audit, number, &[]), ENOSYS);
        }
    }
}

#[test]
fn clone_makes_threads_and_processes_but_no_namespace() {
    use libc::*;
    let thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS;
    for flags in [thread, SIGCHLD, CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD] {
        expect(&ALL, "clone", &[flags as u64], ALLOWED);
    }
    let older = [CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWNET];
    for flag in older.into_iter().chain([CLONE_NEWUSER, CLONE_NEWCGROUP]) {
        expect(&ALL, "clone", &[(flag | SIGCHLD) as u64], EPERM);
        expect(&ALL, "clone", &[flag as u64 | HIGH], EPERM);
    }
}

#[test]
fn terminal_injection_is_denied_whatever_the_high_bits() {
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        expect(&ALL, "ioctl", &[0, request], EPERM);
        expect(&ALL, "ioctl", &[0, request | HIGH], EPERM);
    }
    expect(&ALL, "ioctl", &[0, libc::TIOCGWINSZ], ALLOWED);
}

#[test]
fn extents_cannot_be_swapped() {
    for request in [0xC028_660F, 0xC0C0_586D] {
        expect(&ALL, "ioctl", &[0, request | HIGH], EPERM);
    }
    expect(&ALL, "ioctl", &[0, libc::FICLONE], ALLOWED);
}

#[test]
fn limits_and_priorities_cannot_be_aimed_at_init() {
    for init in [1, 1 | HIGH] {
        expect(&ALL, "prlimit64", &[init, 7, 0x1000], EPERM);
        expect(&ALL, "prlimit64", &[init, 7, 1 << 32], EPERM);
        expect(&ALL, "sched_setscheduler sched_setattr sched_setaffinity", &[init], EPERM);
        expect(&ALL, "setpriority ioprio_set", &[1, init], EPERM);
    }
    expect(&ALL, "setpriority", &[2, 0], EPERM);
    expect(&ALL, "ioprio_set", &[3, 0], EPERM);
    expect(&ALL, "prlimit64", &[1, 7, 0, 0x1000], ALLOWED);
    expect(&ALL, "prlimit64 sched_setaffinity setpriority", &[0, 7, 0x1000], ALLOWED);
    expect(&[Standard, NoSetuid], "prlimit64", &[42, 7, 0x1000], ALLOWED);
    expect(&[Landlock], "prlimit64", &[42, 7, 0x1000], EPERM);
}

#[test]
fn sockets_are_unix_ip_or_routing_netlink() {
    let namespaced = [Standard, NoSetuid];
    for family in 0..64 {
        let errno = if [1, 2, 10, 16].contains(&family) { ALLOWED } else { EAFNOSUPPORT };
        expect(&namespaced, "socket", &[family, 2, 0], errno);
        expect(&ALL, "socket", &[family | HIGH, 1, 0], EAFNOSUPPORT);
        expect(&ALL, "socketpair", &[family, 1], if family == 1 { ALLOWED } else { EAFNOSUPPORT });
    }
    for protocol in 1..32 {
        expect(&namespaced, "socket", &[16, 3, protocol], EPROTONOSUPPORT);
    }
}

#[test]
fn setuid_bits_are_refused_only_where_the_variant_says() {
    let (create, temporary) = (libc::O_CREAT as u64, libc::O_TMPFILE as u64);
    for mode in [0o755, 0o1777, 0o4755, 0o2755] {
        let errno = if mode & 0o6000 == 0 { ALLOWED } else { EPERM };
        for (calls, args) in [
            ("chmod fchmod creat mknod", [0, mode, 0, 0]),
            ("fchmodat mknodat", [0, 0, mode, 0]),
            ("open", [0, create, mode, 0]),
            ("openat", [0, 0, create, mode]),
            ("openat", [0, 0, temporary, mode]),
        ] {
            expect(&[NoSetuid, Landlock], calls, &args, errno);
            expect(&[Standard], calls, &args, ALLOWED);
        }
    }
    expect(&ALL, "openat", &[0, 0, 0, 0o6777], ALLOWED);
    expect(&[NoSetuid, Landlock], "openat2 452", &[], ENOSYS);
    expect(&[Standard], "openat2 452", &[], ALLOWED);
}

#[test]
fn without_namespaces_only_plain_tcp_and_connected_pairs_remain() {
    let flags = (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as u64;
    for family in [2, 10] {
        for (kind, protocol) in [(1, 0), (1 | flags, 6)] {
            expect(&[Landlock], "socket", &[family, kind, protocol], ALLOWED);
        }
        for (kind, protocol) in [(2, 0), (2 | flags, 0), (3, 6), (5, 0), (1, 132), (1, 262)] {
            expect(&[Landlock], "socket", &[family, kind, protocol], EPROTONOSUPPORT);
        }
    }
    for family in [1, 16, 17, 40] {
        expect(&[Landlock], "socket", &[family, 1], EAFNOSUPPORT);
    }
    expect(&[Landlock], "socketpair", &[1, 5 | flags], ALLOWED);
    expect(&[Landlock], "socketpair", &[1, 2 | flags], EPROTONOSUPPORT);
    let fast_open = libc::MSG_FASTOPEN as u64;
    expect(&[Landlock], "sendto sendmmsg", &[3, 0, 0, fast_open], EOPNOTSUPP);
    expect(&[Landlock], "sendmsg", &[3, 0, fast_open], EOPNOTSUPP);
    expect(&[Landlock], "shmget shmat semget msgget msgsnd mq_open", &[], ENOSYS);
    expect(&[Standard, NoSetuid], "shmget shmat semget msgget msgsnd mq_open", &[], ALLOWED);
}

#[test]
fn no_rule_vanishes_and_no_other_call_is_denied() {
    for variant in ALL {
        let mut listed = Vec::new();
        for rule in rules(variant) {
            assert!(rule.reason.ends_with('.'), "{} needs a reason", rule.id);
            for (call, args) in rule.calls.iter().flat_map(|c| rule.examples().map(move |a| (c, a)))
            {
                assert_eq!(native_verdict(variant, call.number, &args), rule.errno, "{call:?}");
                listed.push(call.number);
            }
        }
        for number in (0..=LAST_REVIEWED).filter(|number| !listed.contains(number)) {
            assert_eq!(native_verdict(variant, number, &[u64::MAX; 6]), ALLOWED, "call {number}");
        }
    }
}

#[test]
fn debug_lifts_the_tracing_calls_and_nothing_else() {
    for variant in ALL {
        let mut lifted = Vec::new();
        for (rule, call) in
            rules(variant).flat_map(|rule| rule.calls.iter().map(move |call| (rule, call)))
        {
            if rule.examples().any(|args| {
                native_verdict(variant.debugging(true), call.number, &args) != rule.errno
            }) {
                lifted.push(call.name);
            }
        }
        assert_eq!(
            lifted.join(" "),
            "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp"
        );
        assert_eq!(native_verdict(variant.debugging(true), LAST_REVIEWED + 1, &[]), ENOSYS);
    }
}

fn argument() -> impl Strategy<Value = u64> {
    let bit = (0..32u32).prop_map(|bit| 1 << bit);
    let low = prop_oneof![4 => 0..20u64, 2 => bit, 1 => Just(0x5412), 1 => any::<u32>().prop_map(u64::from)];
    (low, prop_oneof![4 => Just(0), 1 => Just(HIGH)]).prop_map(|(low, high)| low | high)
}

fn stated_as_denied(stated: &LinuxSeccomp, name: &str, args: &[u64]) -> bool {
    let holds = |test: &LinuxSeccompArg| match test.op() {
        LinuxSeccompOperator::ScmpCmpGt => args[test.index()] > test.value(),
        _ => Some(args[test.index()] & test.value()) == test.value_two(),
    };
    stated.syscalls().iter().flatten().any(|entry| {
        entry.names().iter().any(|listed| listed == name)
            && entry.args().iter().flatten().all(holds)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_spec_states_what_the_program_does(args in prop::array::uniform6(argument())) {
        for variant in ALL {
            let stated = oci(variant);
            for call in RULES.iter().flat_map(|rule| rule.calls) {
                let denied = native_verdict(variant, call.number, &args) != ALLOWED;
                prop_assert_eq!(denied, stated_as_denied(&stated, call.name, &args), "{:?}", call);
            }
        }
    }
}
