//! The handle of an attempt. It reaches its supervisor as the command line does.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::exec::{Exec, Executed, Process};
use super::files::SandboxPath;
use super::grant::Grant;
use super::offload;
use super::policy;
use super::records::{Evidence, GrantStatus, Question, Receipt};
use super::review::{self, Applied, Branched, Diff};
use crate::base::{Context, Error, ErrorKind, Result, runtime};
use crate::relay::control::{ApprovalScope, GrantLimits, RelayReply, RelayRequest};
use crate::service::hosted::SupervisorThread;
use crate::service::{attempts, grants};
use crate::store::AttemptDir;

/// A confined worker, and afterwards what it left.
///
/// **Dropping it settles the attempt:** whatever still runs is killed, and the drop blocks until the
/// scan has ended and the record is written. [`stop`](Self::stop) is the gentler way, and does not
/// block. The record and any changes stay, for `immure inspect` and `immure apply`, unless you
/// [`remove`](Self::remove) them.
///
/// The methods take `&self`, so one task can [`wait`](Self::wait) while another revokes.
pub struct Attempt {
    attempt: AttemptDir,
    _supervisor: SupervisorThread,
}

/// How far an approval goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// One connection or request.
    Once,
    /// Any number, for this long.
    For(Duration),
    /// Any number, until the attempt ends.
    Attempt,
}

impl Attempt {
    pub(super) fn new(attempt: AttemptDir, supervisor: SupervisorThread) -> Self {
        Self { attempt, _supervisor: supervisor }
    }

    /// The id by which the command line knows it.
    pub fn id(&self) -> &str {
        self.attempt.id()
    }

    /// Runs another command in the same confinement, with no input. Dropping the future kills it.
    pub async fn exec(
        &self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Executed> {
        self.run(Exec::new(command)).await
    }

    /// Runs a command to its end. Dropping the future kills it, with all that it has started.
    pub async fn run(&self, exec: Exec) -> Result<Executed> {
        self.spawn(exec).await?.wait().await
    }

    /// Starts a command, to signal, to resize or to wait for later.
    pub async fn spawn(&self, exec: Exec) -> Result<Process> {
        exec.spawn(self.attempt.clone()).await
    }

    /// A file or a directory inside. A relative path starts at the worker's directory.
    pub fn path(&self, path: impl Into<PathBuf>) -> SandboxPath {
        SandboxPath::new(self.attempt.clone(), path.into())
    }

    /// Shows a port inside on the host's loopback, and gives the free port that it got there.
    pub async fn publish(&self, port: u16) -> Result<u16> {
        let wanted = format!("0:{port}")
            .parse()
            .map_err(|why: String| ErrorKind::InvalidInput.error(why))?;
        let shown =
            self.cancellable(async move |attempt| attempt.publish(vec![wanted]).await).await?;
        shown.first().map(|one| one.port).ok_or_else(|| Error::new("no port was published"))
    }

    /// Records the running attempt's files, and gives the checkpoint's number.
    pub async fn checkpoint(&self) -> Result<u32> {
        Ok(self.cancellable(async |attempt| attempt.checkpoint().await).await?.number)
    }

    /// Gives the running worker more authority.
    pub async fn grant(&self, grant: Grant) -> Result<GrantStatus> {
        let grants = vec![grant.check()?];
        let context = Context::of_process();
        only(self.blocking(move |attempt| grants::grant(attempt, grants, false, &context)).await?)
    }

    /// Withdraws a grant. Once this has returned, its connections and commands are cut and nothing
    /// more is forwarded under it. What was already done is not undone.
    pub async fn revoke(&self, id: &str) -> Result<()> {
        self.relay(RelayRequest::Revoke { id: Some(id.into()) }).await.map(drop)
    }

    /// Withdraws every grant, as [`revoke`](Self::revoke) does one.
    pub async fn revoke_all(&self) -> Result<()> {
        self.relay(RelayRequest::Revoke { id: None }).await.map(drop)
    }

    /// Starts a grant afresh with its own limits, also one that was revoked, expired or used up.
    pub async fn renew(&self, id: &str) -> Result<GrantStatus> {
        let request = RelayRequest::Renew { id: id.into(), limits: GrantLimits::default() };
        only(self.relay(request).await?.into_grants()?)
    }

    /// The running attempt's grants, dead ones included.
    pub async fn grants(&self) -> Result<Vec<GrantStatus>> {
        let grants = self.relay(RelayRequest::Grants).await?.into_grants()?;
        Ok(grants.into_iter().map(GrantStatus::of).collect())
    }

    /// Answers a question with a tunnel grant for its host and port.
    pub async fn approve(&self, question: &Question, approval: Approval) -> Result<GrantStatus> {
        let scope = match approval {
            Approval::Once => ApprovalScope::Once,
            Approval::For(time) => ApprovalScope::For(policy::span(time)?),
            Approval::Attempt => ApprovalScope::Attempt,
        };
        only(
            self.relay(RelayRequest::Approve { question: question.0.id.clone(), scope })
                .await?
                .into_grants()?,
        )
    }

    /// Answers a question with a refusal.
    pub async fn deny(&self, question: &Question) -> Result<()> {
        self.relay(RelayRequest::Deny { question: question.0.id.clone(), always: false })
            .await
            .map(drop)
    }

    /// Waits until the attempt is settled, and fails if it ends without that. Safe to cancel.
    pub async fn wait(&self) -> Result<Evidence> {
        self.settled(self.cancellable(async |attempt| attempt.wait().await).await?)
    }

    /// Ends the attempt with SIGTERM, the grace period and the kill, and then is as
    /// [`wait`](Self::wait).
    pub async fn stop(&self) -> Result<Evidence> {
        self.settled(self.cancellable(async |attempt| attempts::stop(&attempt, None).await).await?)
    }

    /// The record as it is now.
    pub async fn evidence(&self) -> Result<Evidence> {
        self.blocking(|attempt| Ok(Evidence(attempt.evidence()?.into()))).await
    }

    /// A receipt for each operation so far, from the log, whose chain is checked.
    pub async fn receipts(&self) -> Result<Vec<Receipt>> {
        let history = self.blocking(grants::receipts).await?;
        Ok(history.receipts.into_iter().map(|receipt| Receipt(receipt.into())).collect())
    }

    /// What the worker has changed. The attempt may still be running.
    pub async fn diff(&self) -> Result<Diff> {
        self.blocking(|attempt| review::diff(attempt, None)).await
    }

    /// What the worker had changed at a [checkpoint](Self::checkpoint).
    pub async fn diff_at(&self, checkpoint: u32) -> Result<Diff> {
        self.blocking(move |attempt| review::diff(attempt, Some(checkpoint))).await
    }

    /// Takes the settled attempt's changes into the checkout, merged with edits made meanwhile.
    ///
    /// It ends whole or undone, and goes on if the future is dropped. A conflict is an error that
    /// changes nothing. What host tools would run unasked, such as git hooks, is
    /// [held back](Applied::held_back).
    pub async fn apply(&self) -> Result<Applied> {
        self.blocking(|attempt| review::apply(attempt, None, None)).await
    }

    /// As [`apply`](Self::apply), for a [checkpoint](Self::checkpoint). The attempt may still be
    /// running.
    pub async fn apply_at(&self, checkpoint: u32) -> Result<Applied> {
        self.blocking(move |attempt| review::apply(attempt, Some(checkpoint), None)).await
    }

    /// As [`apply`](Self::apply), for the changes at or below `paths`, which start at the top of
    /// the checkout. Naming a held-back path exactly releases it.
    pub async fn apply_paths(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<Applied> {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        self.blocking(move |attempt| review::apply(attempt, None, Some(&paths))).await
    }

    /// Brings the settled attempt's commits to a new branch of the checkout, whose files stay as
    /// they are.
    pub async fn apply_branch(&self, name: &str) -> Result<Branched> {
        let name = name.to_owned();
        self.blocking(move |attempt| review::branch(attempt, &name)).await
    }

    /// Takes back the latest apply, and gives the paths that it restored.
    pub async fn undo(&self) -> Result<Vec<PathBuf>> {
        self.blocking(review::undo).await
    }

    /// Ends the attempt, and removes its record, its logs and any changes that were not applied.
    pub async fn remove(self) -> Result<()> {
        offload::blocking(move || {
            let attempt = self.attempt.clone();
            drop(self);
            runtime::block_on(attempts::remove(&attempt, true)).map(drop)
        })
        .await
    }

    fn settled(&self, evidence: crate::record::evidence::Evidence) -> Result<Evidence> {
        attempts::status(&self.attempt, &evidence).map(|_| Evidence(evidence.into()))
    }

    async fn relay(&self, request: RelayRequest) -> Result<RelayReply> {
        self.blocking(|attempt| attempt.relay(request)).await
    }

    async fn cancellable<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(AttemptDir) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.attempt.clone();
        offload::cancellable(async move || work(attempt).await).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AttemptDir) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.attempt.clone();
        offload::blocking(move || work(&attempt)).await
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("id", &self.id()).finish_non_exhaustive()
    }
}

fn only(mut grants: Vec<crate::record::grant::GrantStatus>) -> Result<GrantStatus> {
    grants.pop().map(GrantStatus::of).ok_or_else(|| Error::new("the relay answered with no grant"))
}
