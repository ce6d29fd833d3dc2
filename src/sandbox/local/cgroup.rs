//! Reading a scope's cgroup back from the kernel.

use std::fs;
use std::path::PathBuf;

use super::systemd;
use crate::record::{Cgroup, Limits};

impl Cgroup {
    /// Reads the limits of the cgroup that `listing`, a process's `cgroup` file, names.
    pub fn read(listing: &str) -> Option<Self> {
        let path = listing.lines().find_map(|line| line.strip_prefix("0::"))?;
        let read = |name| setting(path, name);
        Some(Self {
            path: path.to_owned(),
            pids_max: read("pids.max"),
            memory_max: read("memory.max"),
            memory_swap_max: read("memory.swap.max"),
            cpu_max: read("cpu.max"),
        })
    }

    pub fn is_scope(&self, unit: &str) -> bool {
        self.path.rsplit('/').next() == Some(unit)
    }

    /// How this differs from the scope `unit` with `limits`.
    pub fn differences(&self, unit: &str, limits: &Limits) -> Vec<String> {
        let mut found = Vec::new();
        if !self.is_scope(unit) {
            found.push(format!("the cgroup is {}, not the scope {unit}", self.path));
        }
        let mut expect = |name: &str, actual: &Option<String>, planned: String| {
            if actual.as_ref() != Some(&planned) {
                found.push(format!(
                    "{name} is {}, not {planned}",
                    actual.as_deref().unwrap_or("absent")
                ));
            }
        };
        expect("pids.max", &self.pids_max, limits.pids.to_string());
        if let Some(memory) = limits.memory {
            let page = rustix::param::page_size() as u64;
            expect("memory.max", &self.memory_max, (memory.0 / page * page).to_string());
        }
        // A kernel without swap accounting has no such file, which matters only if it has swap.
        if self.memory_swap_max.is_some() || rustix::system::sysinfo().totalswap > 0 {
            expect("memory.swap.max", &self.memory_swap_max, "0".into());
        }
        if let Some(cpus) = limits.cpus {
            expect(
                "cpu.max",
                &self.cpu_max,
                format!("{} 100000", systemd::cpu_percent(cpus) * 1000),
            );
        }
        found
    }

    /// Counts the OOM kills. Call it before the kill, since the file goes with the last process.
    pub fn oom_kills(&self) -> u64 {
        self.count("memory.events", "oom_kill ")
    }

    pub fn refused_forks(&self) -> u64 {
        self.count("pids.events", "max ")
    }

    fn count(&self, file: &str, label: &str) -> u64 {
        let events = setting(&self.path, file).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix(label)?.parse().ok()).unwrap_or(0)
    }

    pub fn pids(&self) -> Vec<i32> {
        let listed = setting(&self.path, "cgroup.procs").unwrap_or_default();
        listed.lines().filter_map(|line| line.parse().ok()).collect()
    }
}

fn setting(group: &str, name: &str) -> Option<String> {
    let path = PathBuf::from(format!("/sys/fs/cgroup{group}/{name}"));
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
