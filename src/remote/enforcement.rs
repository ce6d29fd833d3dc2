//! Reads, inside a pod or a job, which limits its cluster really enforces.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::Size;
use crate::policy::{self, LimitMode};
use crate::record::Limits;
use crate::record::limits::{EnforcedBy, Enforcer};

/// The limits of a pod or a job, each with who enforces it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Enforcement {
    memory: Option<(Size, Enforcer)>,
    cpus: Option<(f64, Enforcer)>,
}

impl Enforcement {
    /// Takes out of `limits` what the server is not to enforce itself. The worker stays in the
    /// cluster's cgroup, unless a systemd scope was asked for.
    pub fn divide(cluster: Enforcer, limits: &mut policy::Limits) -> Option<Self> {
        if *limits.mode.get_or_insert(LimitMode::Rlimit) == LimitMode::Systemd {
            return None;
        }
        let groups = Cgroups::of(cluster);
        // Slurm counts in whole megabytes and processors.
        let is_enough = |found: &u64| {
            limits.memory.is_none_or(|asked| *found <= asked.0.next_multiple_of(1 << 20))
        };
        let memory = match groups.memory().filter(is_enough) {
            Some(found) => {
                limits.memory = None;
                Some((Size(found), cluster))
            }
            None => limits.memory.map(|asked| (asked, Enforcer::Rlimit)),
        };
        let unenforced = limits.cpus.take().map(|asked| (asked, Enforcer::Nobody));
        Some(Self {
            memory,
            cpus: groups.cpus(cluster).map(|found| (found, cluster)).or(unenforced),
        })
    }

    /// Writes this into an attempt's limits. Returns what was asked for and is not had.
    pub fn record(self, limits: &mut Limits) -> Vec<String> {
        let ((memory, memory_by), (cpus, cpus_by)) = (self.memory.unzip(), self.cpus.unzip());
        (limits.memory, limits.cpus) = (memory, cpus);
        limits.enforced_by = Some(EnforcedBy { memory: memory_by, cpus: cpus_by });
        let gaps = [
            (memory_by == Some(Enforcer::Rlimit)).then_some(
                "the cluster does not enforce --memory, so it limits each process alone",
            ),
            (cpus_by == Some(Enforcer::Nobody))
                .then_some("the cluster reserves --cpus, and does not enforce it"),
        ];
        gaps.into_iter().flatten().map(Into::into).collect()
    }
}

/// This process's cgroups of either version and those above them, as far as the cluster made them.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn of(cluster: Enforcer) -> Self {
        let listing = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::listed(&listing, "/sys/fs/cgroup".as_ref(), cluster)
    }

    fn listed(listing: &str, mount: &Path, cluster: Enforcer) -> Self {
        let mut groups = Vec::new();
        for (controllers, path) in
            listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            let is_the_clusters = |path: &&str| {
                cluster != Enforcer::Slurm
                    || (path.contains("slurm") && !path.contains("slurmd.service"))
            };
            let paths =
                Path::new(path).ancestors().filter_map(Path::to_str).filter(is_the_clusters);
            groups.extend(
                paths.map(|path| mount.join(controllers).join(path.trim_start_matches('/'))),
            );
        }
        Self(groups)
    }

    fn read(&self, file: &str) -> impl Iterator<Item = (&PathBuf, String)> {
        self.0
            .iter()
            .filter_map(move |group| Some((group, std::fs::read_to_string(group.join(file)).ok()?)))
    }

    fn memory(&self) -> Option<u64> {
        let limits = self.read("memory.max").chain(self.read("memory.limit_in_bytes"));
        // The first version of cgroups writes a huge number for no limit.
        limits
            .filter_map(|(_, text)| text.trim().parse().ok())
            .filter(|limit| *limit < 1 << 60)
            .min()
    }

    fn cpus(&self, cluster: Enforcer) -> Option<f64> {
        let share = |quota: &str, period: &str| {
            Some(quota.trim().parse::<u64>().ok()? as f64 / period.trim().parse::<f64>().ok()?)
        };
        let second = self.read("cpu.max").filter_map(|(_, text)| {
            text.split_once(' ').and_then(|(quota, period)| share(quota, period))
        });
        let first = self.read("cpu.cfs_quota_us").filter_map(|(group, quota)| {
            share(&quota, &std::fs::read_to_string(group.join("cpu.cfs_period_us")).ok()?)
        });
        // Slurm gives a job processors of its own, and no quota.
        let sets = self.read("cpuset.cpus").filter(|_| cluster == Enforcer::Slurm);
        second.chain(first).chain(sets.filter_map(|(_, set)| count(&set))).min_by(f64::total_cmp)
    }

    /// How many processes the kernel has killed there for want of memory.
    pub fn oom_kills(&self) -> u64 {
        let counts = self.read("memory.events").chain(self.read("memory.oom_control"));
        let kills =
            |text: &str| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        // The first is the innermost. Those above it also count other jobs.
        counts.filter_map(|(_, text)| kills(&text)).next().unwrap_or(0)
    }
}

/// How many processors a list such as `0-3,8` names.
fn count(set: &str) -> Option<f64> {
    let span = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<f64>().ok()? - first.parse::<f64>().ok()? + 1.0)
    };
    set.trim().split(',').map(span).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_own_cgroups_count_and_those_of_its_host_do_not() {
        let mount = tempfile::tempdir().unwrap();
        let job = "system.slice/slurmstepd.scope/job_7";
        for (file, text) in [
            ("system.slice/memory.max".into(), "1024\n"),
            (format!("{job}/memory.max"), "4096\n"),
            (format!("{job}/cpuset.cpus"), "0-2,8\n"),
            (format!("{job}/step_batch/memory.max"), "max\n"),
            (format!("{job}/step_batch/cpuset.cpus"), "\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let limits = |path: &str| {
            let groups = Cgroups::listed(&format!("0::/{path}\n"), mount.path(), Enforcer::Slurm);
            (groups.memory(), groups.cpus(Enforcer::Slurm))
        };
        assert_eq!(limits(&format!("{job}/step_batch")), (Some(4096), Some(4.0)));
        assert_eq!(limits("system.slice/slurmd.service"), (None, None));
    }
}
