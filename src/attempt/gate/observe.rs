//! Reading a waiting process's confinement from the host's `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use procfs::FromBufRead;
use procfs::process::Status;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mounts::{self, SeenMount};
use crate::limits::cgroup::Cgroup;
use crate::plan::Isolation;

pub const NAMESPACES: [&str; 7] = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"];
const RLIMITS: [(&str, &str); 3] = [
    ("RLIMIT_CORE", "Max core file size"),
    ("RLIMIT_DATA", "Max data size"),
    ("RLIMIT_NPROC", "Max processes"),
];

/// The worker's process before its first instruction, as the kernel described it to the host.
///
/// On gVisor it is the Sentry, the one process of the host that runs the worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    pub pid: i32,
    pub init_pid: i32,
    /// Init's pid in its own namespace.
    pub init_inner_pid: Option<i32>,
    pub parent_pid: i32,
    pub namespaces: BTreeMap<String, SeenNamespace>,
    /// Each line as inner id, host id and count.
    pub uid_map: Vec<String>,
    pub gid_map: Vec<String>,
    /// Real, effective, saved and file-system ids, on the host.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    pub groups: Vec<u32>,
    /// Each capability set, in hexadecimal.
    pub capabilities: BTreeMap<String, String>,
    pub no_new_privs: bool,
    /// 2 means filtered.
    pub seccomp_mode: u32,
    /// How many filters it has beyond those of the supervisor.
    pub seccomp_filters_added: u32,
    pub mounts: Vec<SeenMount>,
    pub interfaces: Vec<String>,
    /// Routes over any interface but loopback.
    pub routes: Vec<String>,
    pub descriptors: BTreeMap<String, String>,
    pub cgroup: Option<Cgroup>,
    /// Hard limits; null is unlimited.
    pub rlimits: BTreeMap<String, Option<u64>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeenNamespace {
    pub id: String,
    /// Whether it differs from the supervisor's.
    pub private: bool,
}

struct Entry(PathBuf);

impl Entry {
    fn of(pid: impl std::fmt::Display) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        crate::host::process::read(self.0.join(name)).map_err(|error| {
            io::Error::new(error.kind(), format!("{}/{name}: {error}", self.0.display()))
        })
    }

    fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(name)?).into_owned())
    }

    /// For what a kernel may be built without.
    fn text_or_nothing(&self, name: &str) -> io::Result<String> {
        match self.text(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            text => text,
        }
    }

    fn link(&self, name: impl AsRef<Path>) -> io::Result<String> {
        Ok(fs::read_link(self.0.join(name))?.to_string_lossy().into_owned())
    }

    fn map(&self, name: &str) -> io::Result<Vec<String>> {
        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(self.text_or_nothing(name)?.lines().map(tidy).collect())
    }
}

pub fn process(pid: i32, init_pid: i32, isolation: Isolation) -> io::Result<Observed> {
    let (worker, init, ours) = (Entry::of(pid), Entry::of(init_pid), Entry::of("thread-self"));
    let listing = worker.text("status")?;
    let status = Status::from_buf_read(listing.as_bytes()).map_err(io::Error::other)?;
    let filters = |listing: &str| last_number(listing, "Seccomp_filters:").unwrap_or(0u32);
    // A set that the kernel does not state must not pass for an empty one.
    let sets = [
        ("inheritable", Some(status.capinh)),
        ("permitted", Some(status.capprm)),
        ("effective", Some(status.capeff)),
        ("bounding", status.capbnd),
        ("ambient", status.capamb),
    ];
    let limits = worker.text("limits")?;
    let hard = |label| {
        limits
            .lines()
            .find_map(|line| line.strip_prefix(label)?.split_whitespace().nth(1)?.parse().ok())
    };
    let mut groups: Vec<u32> = status.groups.iter().map(|group| *group as _).collect();
    groups.sort_unstable();
    Ok(Observed {
        pid,
        init_pid,
        init_inner_pid: last_number(&init.text("status")?, "NSpid:"),
        parent_pid: status.ppid,
        namespaces: namespaces(&worker, &ours)?,
        uid_map: worker.map("uid_map")?,
        gid_map: worker.map("gid_map")?,
        uids: [status.ruid, status.euid, status.suid, status.fuid],
        gids: [status.rgid, status.egid, status.sgid, status.fgid],
        groups,
        capabilities: sets
            .map(|(name, set)| (name.into(), format!("{:016x}", set.unwrap_or(!0))))
            .into(),
        no_new_privs: status.nonewprivs == Some(1),
        seccomp_mode: status.seccomp.unwrap_or(0),
        seccomp_filters_added: filters(&listing).saturating_sub(filters(&ours.text("status")?)),
        mounts: mounts::parse(&worker.bytes("mountinfo")?).ok_or(io::ErrorKind::InvalidData)?,
        interfaces: (worker.text("net/dev")?.lines())
            .filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned()))
            .collect(),
        routes: routes(&worker)?,
        descriptors: if isolation == Isolation::Sandbox {
            BTreeMap::new()
        } else {
            descriptors(&worker)?
        },
        cgroup: Cgroup::read(&worker.text_or_nothing("cgroup")?),
        rlimits: RLIMITS.map(|(name, label)| (name.into(), hard(label))).into(),
    })
}

fn last_number<T: std::str::FromStr>(listing: &str, label: &str) -> Option<T> {
    listing
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().last()?.parse().ok())
}

fn namespaces(worker: &Entry, ours: &Entry) -> io::Result<BTreeMap<String, SeenNamespace>> {
    let seen = |kind: &str| {
        let id = worker.link(format!("ns/{kind}"))?;
        let private = id != ours.link(format!("ns/{kind}"))?;
        Ok((kind.to_owned(), SeenNamespace { id, private }))
    };
    NAMESPACES.into_iter().map(seen).collect()
}

fn routes(worker: &Entry) -> io::Result<Vec<String>> {
    let (four, six) = (worker.map("net/route")?, worker.map("net/ipv6_route")?);
    let four =
        four.into_iter().filter(|route| !route.starts_with("Iface ") && !route.starts_with("lo "));
    Ok(four.chain(six.into_iter().filter(|route| !route.ends_with(" lo"))).collect())
}

fn descriptors(worker: &Entry) -> io::Result<BTreeMap<String, String>> {
    let seen = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into_owned(), worker.link(entry.path())?))
    };
    fs::read_dir(worker.0.join("fd"))?.map(seen).collect()
}
