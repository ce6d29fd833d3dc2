//! Settling an attempt whose supervisor died.

use std::io;
use std::time::Duration;

use crate::base::{ErrorKind, Result, ResultExt};
use crate::host::process::Identity;
use crate::record::{Evidence, Settlement, State};
use crate::relay;
use crate::sandbox::local::process_set::{Namespace, ProcessSet};
use crate::sandbox::registry::{self, ProcessEntry};
use crate::sandbox::{Location, ProcessRole};
use crate::store::AttemptDir;

/// A host command's keeper ends that command's descendants itself, and gets this long to do so.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(5);

impl AttemptDir {
    /// Scans for an `unknown` attempt's processes and ends them. Any other is left as it is.
    pub async fn reconcile_at(&self, location: &mut dyn Location) -> Result<Evidence> {
        let seen = match self.evidence() {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return self.settle_without_record().await.and(Err(error));
            }
            seen => seen?,
        };
        match seen.state {
            State::Unknown => {}
            // Its supervisor may have died between the record and the listing.
            State::Settled => return self.list_as_settled().map(|()| seen),
            _ => return Ok(seen),
        }
        let _lock = self.lock()?;
        let mut evidence = self.evidence()?;
        if evidence.state == State::Settled {
            return Ok(evidence);
        }
        let scan = self.end_processes().await?;
        self.store().free_ballast_if_full();
        evidence.outcome = Some(evidence.outcome());
        evidence.relay = Some(relay::reconcile(&self.relay_dir()).map_err(|error| {
            error.remedy(format!("make room, then run `immure reconcile {}`", self.label()))
        })?);
        let settlement = location.recover(&self.paths(), &mut evidence, scan).await;
        let settlement = settlement.with_context(|| format!("{} stays unknown", self.label()))?;
        evidence.conclude(Some(settlement));
        self.remove_drafts();
        self.close(&mut evidence, false)?;
        location.close(evidence.state == State::Settled).await;
        Ok(evidence)
    }

    /// Kills the processes that the attempt recorded, and scans for any that are left.
    pub async fn end_processes(&self) -> Result<Settlement> {
        end(&registry::read(&self.dir())?).await.context("cannot scan /proc")
    }

    /// Lists an attempt with a damaged record as settled, if its processes can be ruled out.
    async fn settle_without_record(&self) -> Result<()> {
        if self.is_live() {
            return Ok(());
        }
        let _lock = self.lock()?;
        let knows_init =
            registry::read(&self.dir())?.iter().any(|entry| entry.part == ProcessRole::Init);
        let booted = procfs::boot_time_secs().map_or(0, |time| u128::from(time) * 1_000_000_000);
        let is_empty = self.end_processes().await?.survivors.is_empty();
        match is_empty && (knows_init || self.marker().created < booted) {
            true => self.list_as_settled(),
            false => Ok(()),
        }
    }
}

/// Kills the recorded processes and their namespaces. Nobody has held those namespaces since the
/// supervisor died, so their numbers prove nothing. They are found again through recorded processes
/// that still live. A PID namespace whose init has ended is empty, by the kernel's own rule.
async fn end(entries: &[ProcessEntry]) -> io::Result<Settlement> {
    let mut processes = ProcessSet::default();
    for ProcessEntry { part, identity, .. } in entries {
        match part {
            ProcessRole::Init => {
                processes.inside = namespace_of(identity, Namespace::around)?;
                processes.init = Some(identity.clone());
                continue;
            }
            ProcessRole::Engine if processes.engine.is_none() => {
                processes.engine = namespace_of(identity, |pid| Namespace::of(pid, "user").ok())?
            }
            ProcessRole::Engine => {}
            ProcessRole::Holder => {
                processes.holder = Some(identity.clone());
                continue;
            }
            ProcessRole::Command => {
                if let Some(keeper) = identity.open()? {
                    keeper.signal(rustix::process::Signal::TERM);
                    let _ = tokio::time::timeout(KEEPER_TIMEOUT, keeper.ended()).await;
                }
            }
        }
        processes.recorded.push(identity.clone());
    }
    processes.kill(Settlement { reconciled: true, ..Settlement::default() }).await
}

fn namespace_of(
    identity: &Identity,
    find: fn(i32) -> Option<Namespace>,
) -> io::Result<Option<Namespace>> {
    let Some(handle) = identity.open()? else { return Ok(None) };
    // If the process lives after the open, the pid was still its own during it.
    Ok(find(identity.pid).filter(|_| !handle.has_ended()))
}
