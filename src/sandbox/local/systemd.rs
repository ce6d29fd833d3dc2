//! The transient systemd scope that enforces memory, pids and CPU.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::{Context, Result, dirs};
use crate::host::{self, process};
use crate::record::Limits;

/// The manager that will make the scope.
#[derive(Debug, Clone)]
pub struct Systemd {
    /// The user's runtime directory; root uses the system's manager.
    runtime: Option<PathBuf>,
    has_oom_policy: bool,
}

impl Systemd {
    /// Finds the manager, or says what the host lacks.
    pub fn find(needs_cpu: bool, context: &Context) -> Result<Self, String> {
        // systemd's own way of saying that its manager must not be asked.
        if context.variable("SYSTEMD_OFFLINE").is_some_and(|value| value == "1") {
            return Err("SYSTEMD_OFFLINE is set".into());
        }
        if !Path::new("/run/systemd/system").is_dir()
            || host::system_program("systemd-run").is_none()
        {
            return Err("systemd does not run on this host".into());
        }
        if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            return Err("this host does not use cgroup v2 alone".into());
        }
        let uid = rustix::process::geteuid().as_raw();
        let (runtime, group) = if uid == 0 {
            (None, String::new())
        } else {
            let named = context.path("XDG_RUNTIME_DIR");
            let mut candidates = named.into_iter().chain([format!("/run/user/{uid}").into()]);
            let runtime = candidates.find(|directory| directory.join("systemd/private").exists());
            let absent =
                "your systemd user manager does not run (`loginctl enable-linger` starts it)";
            (
                Some(runtime.ok_or(absent)?),
                format!("user.slice/user-{uid}.slice/user@{uid}.service/"),
            )
        };
        let given = fs::read_to_string(format!("/sys/fs/cgroup/{group}cgroup.controllers"));
        let given = given.unwrap_or_default();
        let mut needed = ["memory", "pids"].into_iter().chain(needs_cpu.then_some("cpu"));
        match needed.find(|name| !given.split_whitespace().any(|given| given == *name)) {
            Some(name) => Err(format!("systemd does not delegate the {name} controller to you")),
            None => Ok(Self { runtime, has_oom_policy: true }),
        }
    }

    /// Finds out whether scopes take `OOMPolicy`, and remembers that in `state` until a reboot or
    /// an upgrade. They do from systemd 253, and in some backports, so no version number tells.
    /// Where they do not, an OOM kill never ends a scope.
    pub fn probed(self, state: &Path) -> Self {
        let program = host::system_program("systemd-run").and_then(|path| path.metadata().ok());
        let boot = process::boot_id().unwrap_or_default();
        let key = format!("{boot} {:?}", program.map(|file| (file.ino(), file.ctime())));
        let cache = state.join("systemd");
        let known = fs::read_to_string(&cache).ok();
        if let Some(has_oom_policy) =
            known.and_then(|text| text.strip_prefix(&key)?.trim().parse().ok())
        {
            return Self { has_oom_policy, ..self };
        }
        let mut trial = self.run(&unit(&format!("probe-{}", dirs::random_hex(4))), None);
        let trial = trial.arg(host::system_program("true").unwrap_or_default()).output();
        let has_oom_policy = match trial {
            Ok(trial) if trial.status.success() => true,
            Ok(trial) if String::from_utf8_lossy(&trial.stderr).contains("OOMPolicy") => false,
            // The run itself is about to report this failure.
            _ => return self,
        };
        let remembered = format!("{key} {has_oom_policy}");
        let _ = dirs::create_private(state)
            .and_then(|()| dirs::replace_file(&cache, remembered.as_bytes(), 0o600));
        Self { has_oom_policy, ..self }
    }

    /// Builds the `systemd-run` command. The program to run in the scope is appended to it.
    pub fn run(&self, unit: &str, limits: Option<&Limits>) -> Command {
        let mut command = self.command("systemd-run");
        command.args(["--scope", "--quiet", "--collect", &format!("--unit={unit}")]);
        // Otherwise one child's death by OOM ends the whole scope.
        let oom_policy = self.has_oom_policy.then(|| "OOMPolicy=continue".into());
        let properties = (oom_policy.into_iter().chain(["MemoryAccounting=yes".into()]))
            .chain(limits.into_iter().flat_map(limit_properties));
        command.args(properties.map(|property| format!("--property={property}"))).arg("--");
        command
    }

    /// Tightens a scope whose engine needed more room to start than the worker gets.
    pub fn tighten(&self, unit: &str, limits: &Limits) -> Command {
        let mut command = self.command("systemctl");
        command.args(["set-property", "--runtime", unit]).args(limit_properties(limits));
        command
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(host::system_program(name).unwrap_or_else(|| name.into()));
        command.env_clear();
        if let Some(runtime) = &self.runtime {
            command.env("XDG_RUNTIME_DIR", runtime).arg("--user");
        }
        command
    }
}

pub fn unit(attempt: &str) -> String {
    format!("immure-{attempt}.scope")
}

/// Converts a number of CPUs to the whole percents that systemd takes.
pub fn cpu_percent(cpus: f64) -> u64 {
    ((cpus * 100.0).round() as u64).max(1)
}

fn limit_properties(limits: &Limits) -> Vec<String> {
    let mut properties = vec![format!("TasksMax={}", limits.pids), "MemorySwapMax=0".into()];
    properties.extend(limits.memory.map(|size| format!("MemoryMax={}", size.0)));
    properties.extend(limits.cpus.map(|cpus| format!("CPUQuota={}%", cpu_percent(cpus))));
    properties
}
