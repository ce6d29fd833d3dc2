//! Reading a waiting process's confinement from the host's `/proc`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::FromBufRead;
use procfs::process::Status;

use super::mounts;
use crate::plan::Isolation;
use crate::record::observed::SeenNamespace;
use crate::record::{Cgroup, Observed};

const NAMESPACES: [&str; 7] = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"];
const RLIMITS: [(&str, &str); 3] = [
    ("RLIMIT_CORE", "Max core file size"),
    ("RLIMIT_DATA", "Max data size"),
    ("RLIMIT_NPROC", "Max processes"),
];

struct ProcDir(PathBuf);

impl ProcDir {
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

    /// Reads a file that a kernel may be built without, and takes a missing one as empty.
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
    let (worker, init, ours) =
        (ProcDir::of(pid), ProcDir::of(init_pid), ProcDir::of("thread-self"));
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
        descriptors: if isolation == Isolation::OwnKernel {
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

fn namespaces(worker: &ProcDir, ours: &ProcDir) -> io::Result<BTreeMap<String, SeenNamespace>> {
    let seen = |kind: &str| {
        let id = worker.link(format!("ns/{kind}"))?;
        let private = id != ours.link(format!("ns/{kind}"))?;
        Ok((kind.to_owned(), SeenNamespace { id, private }))
    };
    NAMESPACES.into_iter().map(seen).collect()
}

fn routes(worker: &ProcDir) -> io::Result<Vec<String>> {
    let (four, six) = (worker.map("net/route")?, worker.map("net/ipv6_route")?);
    let four =
        four.into_iter().filter(|route| !route.starts_with("Iface ") && !route.starts_with("lo "));
    Ok(four.chain(six.into_iter().filter(|route| !route.ends_with(" lo"))).collect())
}

fn descriptors(worker: &ProcDir) -> io::Result<BTreeMap<String, String>> {
    let seen = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into_owned(), worker.link(entry.path())?))
    };
    fs::read_dir(worker.0.join("fd"))?.map(seen).collect()
}
