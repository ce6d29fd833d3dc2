//! The processes that descend from this one. No other is ever signalled.

use std::collections::HashMap;

use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Supervisor,
    Engine,
    Init,
}

#[derive(Debug)]
pub struct Member {
    pid: i32,
    born: u64,
    command: Vec<String>,
}

pub fn living() -> Vec<Member> {
    let all = all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok());
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    all.for_each(|stat| children.entry(stat.ppid).or_default().push(stat));
    let (mut parents, mut members) = (vec![std::process::id() as i32], Vec::new());
    while let Some(parent) = parents.pop() {
        for Stat { pid, state, starttime, .. } in children.remove(&parent).unwrap_or_default() {
            parents.push(pid);
            let command =
                Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default();
            members.extend((state != 'Z').then_some(Member { pid, born: starttime, command }));
        }
    }
    members
}

impl Member {
    pub fn role(&self) -> Option<Role> {
        match (self.command.first()?.rsplit('/').next()?, self.command.get(1)?.as_str()) {
            ("immure", "run") => Some(Role::Supervisor),
            ("immure", "pid1") => Some(Role::Init),
            ("crun" | "podman" | "conmon", _) | (_, "launch") => Some(Role::Engine),
            _ => None,
        }
    }

    /// False if it has gone, and so its pid may be a stranger's.
    pub fn kill(&self) -> bool {
        let is_same = || {
            Process::new(self.pid)
                .and_then(|now| now.stat())
                .is_ok_and(|now| now.starttime == self.born)
        };
        pidfd_open(Pid::from_raw(self.pid).unwrap(), PidfdFlags::empty())
            .is_ok_and(|handle| is_same() && pidfd_send_signal(handle, Signal::KILL).is_ok())
    }
}
