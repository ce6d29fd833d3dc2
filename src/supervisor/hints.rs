//! Names the limits and denials that a failed worker met, each with the way to lift it.
//!
//! The kernel reports few of them to the host. The rest are recognised by what common programs print,
//! so those hints say "seems". Only the end of the output is read.

use std::path::Path;

use crate::base::text::shell_word;
use crate::record::{Evidence, OutcomeKind};
use crate::sandbox::backend::LimitsMet;
use crate::store::logs;

const MAX_OUTPUT: u64 = 32 << 10;

#[rustfmt::skip]
const NO_TASK: [&str; 9] = [
    "cannot fork", "can't fork", "fork: retry", "fork: resource temporarily", "can't start new thread",
    "unable to create native thread", "failed to create new os thread", "failed to spawn thread",
    "blockingioerror: [errno 11] resource",
];
const NO_MEMORY: [&str; 5] =
    ["memoryerror", "cannot allocate memory", "out of memory", "memory allocation of", "bad_alloc"];
const NO_TRACING: [&str; 2] = ["ptrace", "try running again with elevated permissions"];
#[rustfmt::skip]
const NO_NAMESPACE: [&str; 7] = [
    "unshare failed", "no permissions to creat", "creating new namespace failed", "no usable sandbox",
    "failed to move to new namespace", "cannot clone: operation not permitted", "connect to the docker daemon",
];
const NO_OTHER_UID: [&str; 3] =
    ["could not change user id", "cannot be run as root", "must not be owned by root"];

/// The hints for an attempt that has ended, whose logs are in `dir`.
pub fn find(evidence: &Evidence, met: LimitsMet, dir: &Path) -> Vec<String> {
    let (outcome, limits) = (evidence.outcome(), &evidence.limits);
    match (outcome.kind, limits.timeout, limits.memory) {
        (OutcomeKind::Deadline, Some(timeout), _) => {
            vec![format!("it ran for all of its {timeout}; give it longer with --timeout")]
        }
        (OutcomeKind::OutOfMemory, _, Some(memory)) => {
            vec![format!("it reached its {memory} of memory; give it more with --memory")]
        }
        (OutcomeKind::Exited | OutcomeKind::Signalled, ..) if outcome.status != 0 => {
            let output =
                logs::NAMES.map(|name| logs::tail(&dir.join(name), MAX_OUTPUT)).join(&b'\n');
            from_output(evidence, met, &String::from_utf8_lossy(&output))
        }
        _ => Vec::new(),
    }
}

fn from_output(evidence: &Evidence, met: LimitsMet, output: &str) -> Vec<String> {
    let (limits, lower) = (&evidence.limits, output.to_lowercase());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_refused_on_loopback = |line: &str| {
        ["refused", "couldn't connect", "could not connect"].iter().any(|word| line.contains(word))
            && !line.contains("immure")
            && (line.contains("localhost") || line.contains("127.0.0.1"))
    };
    let reached = |is_known| if is_known { "it reached" } else { "it seems to have reached" };
    let mut hints = Vec::new();
    if met.pids || says(&NO_TASK) {
        hints.push(format!(
            "{} its limit of {} processes and threads; raise it with --pids",
            reached(met.pids),
            limits.pids
        ));
    }
    if met.tmp || says(&["no space left on device"]) {
        hints.push(format!(
            "{} the {} that /tmp and /dev/shm each hold; raise `tmp` under [limits]",
            reached(met.tmp),
            limits.tmp
        ));
    }
    if let Some(memory) = limits.memory.filter(|_| !limits.is_scoped() && says(&NO_MEMORY)) {
        hints.push(format!(
            "{} the {memory} of memory that each process has; raise it with --memory",
            reached(false)
        ));
    }
    if evidence.axes.values().all(|axis| *axis == crate::record::Assurance::Waived) {
        return hints;
    }
    let is_read_only = says(&["read-only file system"]);
    let denials = [
        (!evidence.debug && says(&NO_TRACING), "been denied ptrace; allow it with --debug"),
        (
            says(&NO_NAMESPACE),
            "tried a container or a sandbox of its own, which cannot start inside; see `immure help compatibility`",
        ),
        (
            says(&["perf_event_open", "access to performance monitoring"]),
            "been denied perf_event_open, which no flag allows; see `immure help compatibility`",
        ),
        (
            says(&["\"no new privileges\" flag"]),
            "tried sudo, and there is no root inside; install what it needs on the host, or use --image with --user root --writable-root",
        ),
        (
            evidence.user.is_some() && says(&NO_OTHER_UID),
            "tried to change its uid, which only starting it with `sudo -u USER` does; see `immure help image`",
        ),
        (
            is_read_only && evidence.image.is_some() && !evidence.writable_root,
            "written to the image; let it with --writable-root, and install packages with --user root",
        ),
        (
            is_read_only && (evidence.image.is_none() || evidence.writable_root),
            "written to a read-only path; open it with --scratch DIR, or with --write PATH to keep the changes",
        ),
        (
            says(&["network is unreachable", "enetunreach"]),
            "dialled an address that no grant names; allow it with --allow ADDRESS:PORT",
        ),
        (
            lower.lines().any(is_refused_on_loopback),
            "found no server on its own localhost; lead it to one of the host's with --port PORT",
        ),
    ];
    hints.extend(
        denials
            .iter()
            .filter(|(is_seen, _)| *is_seen)
            .map(|(_, what)| format!("it seems to have {what}")),
    );
    if evidence.remote.is_none() && evidence.image.is_none() {
        let hint = |path| {
            format!(
                "it seems to have missed the host's {0}; bring it in with --read {0}",
                shell_word(path)
            )
        };
        hints.extend(missing_system_file(output).map(hint));
    }
    hints
}

/// A file below `/etc` or `/opt` that was not found inside, and that all of the host's users can read.
fn missing_system_file(output: &str) -> Option<&str> {
    use std::os::unix::fs::MetadataExt;
    let lines = output.lines().filter(|line| {
        ["No such file", "not found", "ENOENT"].iter().any(|words| line.contains(words))
    });
    let words =
        lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`:,()".contains(c)));
    let mut paths = words.filter(|word| {
        ["/etc/", "/opt/"].iter().any(|top| word.starts_with(top)) && !word.contains("..")
    });
    paths.find(|path| Path::new(path).metadata().is_ok_and(|found| found.mode() & 0o004 != 0))
}
