//! The handle of an attempt. It reaches its supervisor as the command line does.

use std::ffi::OsString;
use std::fmt;
use std::io::PipeReader;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::grant::Grant;
use super::offload::{self, SupervisorThread};
use super::policy;
use super::records::{Evidence, GrantStatus, Question, Receipt};
use super::review::{self, Applied, Diff};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, runtime};
use crate::relay::control::{ApprovalScope, RelayReply, RelayRequest};
use crate::sandbox::Command;
use crate::service::{attempts, grants};
use crate::store::AttemptDir;

const KEPT_OUTPUT: u64 = 16 << 20;
/// A command's children may hold its output open after it has ended.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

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

/// The result of [`Attempt::exec`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executed {
    /// As a shell gives it: 128 + n for a signal, and 127 for a command that was not found.
    pub status: u8,
    /// The first 16 MiB of standard output.
    pub stdout: Vec<u8>,
    /// The first 16 MiB of standard error.
    pub stderr: Vec<u8>,
    /// Whether either had more.
    pub truncated: bool,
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
        let argv: Vec<OsString> = command.into_iter().map(Into::into).collect();
        if argv.is_empty() {
            return Err(ErrorKind::InvalidInput
                .error("there is nothing to run")
                .remedy("give a command"));
        }
        self.cancellable(async |attempt| {
            exec(&attempt, Command { argv, ..Command::default() }).await
        })
        .await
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
        self.blocking(review::diff).await
    }

    /// Takes the settled attempt's changes into the checkout, merged with edits made meanwhile.
    ///
    /// It ends whole or undone, and goes on if the future is dropped. A conflict is an error that
    /// changes nothing. What host tools would run unasked, such as git hooks, is
    /// [held back](Applied::held_back).
    pub async fn apply(&self) -> Result<Applied> {
        self.blocking(|attempt| review::apply(attempt, None)).await
    }

    /// As [`apply`](Self::apply), for the changes at or below `paths`, which start at the top of
    /// the checkout. Naming a held-back path exactly releases it.
    pub async fn apply_paths(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<Applied> {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        self.blocking(move |attempt| review::apply(attempt, Some(&paths))).await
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

async fn exec(attempt: &AttemptDir, command: Command) -> Result<Executed> {
    let (process, pipes) = attempt.exec(command).await?;
    drop(pipes.stdin);
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let outcome = {
        let mut reading = std::pin::pin!(async {
            tokio::try_join!(collect(pipes.stdout, &mut stdout), collect(pipes.stderr, &mut stderr))
        });
        let mut ending = std::pin::pin!(process.outcome());
        tokio::select! {
            read = &mut reading => read.context("cannot read the command's output").and(Ok(ending.await?))?,
            outcome = &mut ending => {
                let _ = tokio::time::timeout(OUTPUT_TIMEOUT, reading).await;
                outcome?
            }
        }
    };
    let truncated = stdout.len().max(stderr.len()) as u64 > KEPT_OUTPUT;
    [&mut stdout, &mut stderr].into_iter().for_each(|kept| kept.truncate(KEPT_OUTPUT as usize));
    Ok(Executed { status: outcome.status, stdout, stderr, truncated })
}

/// Keeps one byte too many, which shows that there was more.
async fn collect(pipe: PipeReader, kept: &mut Vec<u8>) -> std::io::Result<()> {
    let mut pipe = Receiver::from_owned_fd(pipe.into())?;
    (&mut pipe).take(KEPT_OUTPUT + 1).read_to_end(kept).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.map(drop)
}
