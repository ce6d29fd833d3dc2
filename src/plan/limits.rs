//! Which limits an attempt gets, and what enforces them.

use std::time::Duration;

use crate::base::{ErrorKind, Result, Size, Span};
use crate::policy::{self, LimitMode};
use crate::record::Limits;

const DEFAULT_PIDS: u32 = 4096;
const DEFAULT_GRACE: Span = Span(Duration::from_secs(3));
const DEFAULT_LOGS: Size = Size(16 << 20);
const DEFAULT_HOME: Size = Size(16 << 30);
const MAX_DEFAULT_TMP: u64 = 8 << 30;

impl Limits {
    /// Fills in defaults, and refuses limits that cannot be enforced. `systemd` is an error if no
    /// scope can be made.
    pub fn decide(
        asked: &policy::Limits,
        host_memory: u64,
        systemd: Result<(), &str>,
    ) -> Result<Self> {
        let named = asked.memory.is_some() || asked.pids.is_some() || asked.cpus.is_some();
        let mode = match (asked.mode, systemd) {
            (Some(LimitMode::Rlimit), _) => LimitMode::Rlimit,
            (_, Ok(())) => LimitMode::Systemd,
            (None, Err(_)) if !named => LimitMode::Rlimit,
            (_, Err(cause)) => {
                return Err(ErrorKind::Unsupported
                    .error("the limits that you named cannot be enforced here")
                    .because(format!("{cause}, and the cgroupfs manager is never used"))
                    .remedy(
                        "use `--limits rlimit` (RLIMIT_NPROC for the attempt, RLIMIT_DATA for each \
                         process), or a host with systemd and cgroup v2",
                    ));
            }
        };
        if mode == LimitMode::Rlimit && asked.cpus.is_some() {
            return Err(ErrorKind::Unsupported
                .error("--cpus cannot be enforced with `--limits rlimit`")
                .because("no rlimit caps a share of the processors")
                .remedy("leave --cpus out, or use a host with systemd and cgroup v2"));
        }
        let half = Size((host_memory / 2) & !0xf_ffff);
        Ok(Self {
            mode,
            memory: asked.memory.or((mode == LimitMode::Systemd).then_some(half)),
            pids: asked.pids.unwrap_or(DEFAULT_PIDS),
            cpus: asked.cpus,
            disk: asked.disk,
            reserve: asked.reserve,
            home: DEFAULT_HOME.max(asked.disk.unwrap_or_default()),
            tmp: asked.tmp.unwrap_or(Size((half.0 / 2).min(MAX_DEFAULT_TMP))),
            logs: asked.logs.unwrap_or(DEFAULT_LOGS),
            timeout: asked.timeout,
            grace: asked.grace.unwrap_or(DEFAULT_GRACE),
            enforced_by: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: u64 = 16 << 30;

    #[test]
    fn the_defaults_are_4096_pids_and_half_of_the_memory() {
        let limits = Limits::decide(&policy::Limits::default(), HOST, Ok(())).unwrap();
        assert_eq!(
            (limits.is_scoped(), limits.pids, limits.memory),
            (true, 4096, Some(Size(8 << 30)))
        );
    }

    #[test]
    fn without_systemd_only_a_run_that_named_no_limit_goes_on() {
        let unnamed = Limits::decide(&policy::Limits::default(), HOST, Err("absent")).unwrap();
        assert_eq!((unnamed.is_scoped(), unnamed.memory), (false, None));
        let named = policy::Limits { pids: Some(8), ..Default::default() };
        let refusal = Limits::decide(&named, HOST, Err("absent")).unwrap_err();
        assert!(refusal.to_string().contains("--limits rlimit"));
    }
}
