//! Settling an attempt whose supervisor died.

use std::io;
use std::time::Duration;

use super::Stored;
use super::evidence::{Evidence, Settlement, State};
use super::remote::Away;
use super::roster::{self, Entry, Part};
use super::scan::{Members, Namespace};
use crate::error::{Context, ErrorKind, Result};
use crate::host::process::Identity;
use crate::relay;

/// A host command's keeper ends that command's descendants itself, and gets this long to do so.
const KEEPER_PATIENCE: Duration = Duration::from_secs(5);

impl Stored {
    /// Scans for an `unknown` attempt's processes and ends them. Any other is left as it is.
    pub async fn reconcile(&self) -> Result<Evidence> {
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
        let mut settlement = self.end_processes().await?;
        self.store().free_ballast_if_full();
        evidence.outcome = Some(evidence.outcome());
        evidence.relay = Some(relay::reconcile(&self.relay_dir()).map_err(|error| {
            error.remedy(format!("make room, then run `immure reconcile {}`", self.label()))
        })?);
        let mut away = None;
        if let Some(host) = evidence.remote.clone().filter(|_| settlement.survivors.is_empty()) {
            let collect = async {
                let away = away.insert(Away::connect(&host, evidence.checkout.as_ref()).await?);
                away.collect(self, &mut evidence, Duration::ZERO, std::future::pending()).await
            };
            let collected =
                collect.await.with_context(|| format!("{} stays unknown", self.label()))?;
            settlement = Settlement { reconciled: true, ..collected };
        }
        evidence.conclude(Some(settlement));
        self.remove_drafts();
        self.close(&mut evidence, false)?;
        if let Some(away) = away {
            away.leave(self, evidence.state == State::Settled).await;
        }
        Ok(evidence)
    }

    /// Kills the processes that the attempt recorded, and scans for any that are left.
    pub(super) async fn end_processes(&self) -> Result<Settlement> {
        end(&roster::read(&self.dir())?).await.context("cannot scan /proc")
    }

    /// Lists an attempt with a damaged record as settled, if its processes can be ruled out.
    async fn settle_without_record(&self) -> Result<()> {
        if self.is_live() {
            return Ok(());
        }
        let _lock = self.lock()?;
        let knows_init = roster::read(&self.dir())?.iter().any(|entry| entry.part == Part::Init);
        let booted = procfs::boot_time_secs().map_or(0, |time| u128::from(time) * 1_000_000_000);
        let is_empty = self.end_processes().await?.survivors.is_empty();
        match is_empty && (knows_init || self.marker().created < booted) {
            true => self.list_as_settled(),
            false => Ok(()),
        }
    }
}

/// Nobody has held the namespaces since the supervisor died, so their numbers prove nothing. They
/// are found again through recorded processes that still live; a PID namespace whose init has
/// ended is empty, by the kernel's own rule.
async fn end(entries: &[Entry]) -> io::Result<Settlement> {
    let mut members = Members::default();
    for Entry { part, identity, .. } in entries {
        match part {
            Part::Init => {
                members.inside = namespace_of(identity, Namespace::around)?;
                members.init = Some(identity.clone());
                continue;
            }
            Part::Engine if members.engine.is_none() => {
                members.engine = namespace_of(identity, |pid| Namespace::of(pid, "user").ok())?
            }
            Part::Engine => {}
            Part::Holder => {
                members.holder = Some(identity.clone());
                continue;
            }
            Part::Command => {
                if let Some(keeper) = identity.open()? {
                    keeper.signal(rustix::process::Signal::TERM);
                    let _ = tokio::time::timeout(KEEPER_PATIENCE, keeper.ended()).await;
                }
            }
        }
        members.recorded.push(identity.clone());
    }
    members.kill(Settlement { reconciled: true, ..Settlement::default() }).await
}

fn namespace_of(
    identity: &Identity,
    find: fn(i32) -> Option<Namespace>,
) -> io::Result<Option<Namespace>> {
    let Some(handle) = identity.open()? else { return Ok(None) };
    // If the process lives after the open, the pid was still its own during it.
    Ok(find(identity.pid).filter(|_| !handle.has_ended()))
}
