//! Runs the attempts that make an image for another: a build or a setup.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use super::basis::Basis;
use super::plan::{assemble, scan_options};
use super::request::RunRequest;
use crate::base::text::{escape_bytes, shell_word};
use crate::base::{Error, ErrorKind, Result, ResultExt, Span, dirs, runtime};
use crate::host::Checkout;
use crate::image::{Image, Images};
use crate::policy::grant::{GrantKind, MODEL_GRANT};
use crate::policy::{Caches, GrantSpec, Loaded, Policy};
use crate::record::{Evidence, OutcomeKind};
use crate::sandbox::spec::Purpose;
use crate::store::{AttemptDir, ResolvedPolicy, logs};
use crate::supervisor::{AttemptIo, Prepared, Sink};
use crate::workspace::{self, CheckoutScan, Placement, Progress};

/// The least time that a job gets. The attempt's own timeout is meant for its task.
const MIN_TIMEOUT: Duration = Duration::from_hours(1);
/// The label that tells a job from other attempts.
const LABEL: &str = "immure.job";
const MAX_LINE: usize = 4096;
const MAX_NAMED: usize = 10;
const USE_GRANTS: &str =
    "it reaches the network only through grants, such as --packages apt or --allow HOST";
/// What a failed job may print, and what to do about it.
const ADVICE: [(&[&str], &str); 3] = [
    (
        &["checking on sources under"],
        "the context lacks secret files, hidden paths and what git ignores; --include brings an ignored one",
    ),
    (
        &["failed to fetch", "could not connect", "could not resolve", "unable to locate package"],
        USE_GRANTS,
    ),
    (&["permission denied"], "root cannot override a file's mode here, so `chmod u+w` it first"),
];

/// The attempt that an image is made for.
pub struct Jobs<'a> {
    pub basis: &'a Basis,
    pub request: &'a RunRequest,
    pub images: &'a Images<'a>,
    pub notify: &'a dyn Fn(String),
}

pub struct Job {
    pub name: &'static str,
    pub checkout: Checkout,
    pub policy: Policy,
    pub image: Option<Image>,
    pub command: Vec<OsString>,
    pub purpose: Purpose,
}

/// Whether a job gets a grant: one for the network, unless using it twice would multiply it.
fn is_shared(grant: &GrantSpec) -> bool {
    let is_for_network = matches!(
        grant.kind,
        GrantKind::Tunnel(_) | GrantKind::Port(_) | GrantKind::Packages(_) | GrantKind::Http(_)
    );
    is_for_network
        && !grant.is_limited()
        && grant.id() != MODEL_GRANT
        && grant.kind.terms().budget().is_none()
}

impl Jobs<'_> {
    pub fn policy(&self) -> &Policy {
        &self.basis.policy.policy
    }

    /// What every job has of the attempt's policy: its limits, what it hides, and its way out.
    pub fn job_policy(&self) -> Policy {
        let Policy { filesystem, limits, relay, grant, .. } = self.policy();
        let mut policy =
            Policy { limits: limits.clone(), relay: relay.clone(), ..Policy::default() };
        policy.grant = grant.iter().filter(|grant| is_shared(grant)).cloned().collect();
        policy.limits.timeout = Some(Span(limits.timeout.unwrap_or_default().0.max(MIN_TIMEOUT)));
        let own = &mut policy.filesystem;
        (own.hide, own.include, own.history) =
            (filesystem.hide.clone(), filesystem.include.clone(), filesystem.history);
        (own.caches, own.toolchains) = (Some(Caches::None), Some(false));
        policy
    }

    /// What a job would get of `checkout`.
    pub fn scan(&self, checkout: &Checkout) -> Result<CheckoutScan> {
        let Basis { host, store, .. } = self.basis;
        let mut options =
            scan_options(&self.job_policy(), host, Placement::Mounted, self.request, store);
        options.pool = None;
        CheckoutScan::take(checkout, &options)
    }

    /// Runs `job` to its end. Its record, logs and receipts stay, and its files do not.
    pub fn run(&self, Job { name, checkout, policy, image, command, purpose }: Job) -> Result<()> {
        let (Basis { host, store, .. }, progress) = (self.basis, &self.request.progress);
        let policy = ResolvedPolicy::new(
            Loaded { policy, files: self.basis.policy.files.clone() },
            &checkout.cwd,
        );
        let (context, labels) = (host.context.clone(), [(LABEL.into(), name.into())].into());
        let request =
            RunRequest { context, labels, command, no_agent: true, ..RunRequest::default() };
        let basis =
            Basis { image, purpose, ..Basis::new(host.clone(), store.clone(), checkout, policy) };
        let prepared =
            assemble(request, basis).and_then(|(run, backend, _)| Prepared::new(run, backend))?;
        let (attempt, mut evidence) = runtime::block_on(async {
            let stopper = self.request.job_stopper.clone();
            self.request
                .interrupt
                .map(|catch| catch(&stopper))
                .transpose()
                .context("cannot catch signals")?;
            let running = prepared.start(AttemptIo::new(dirs::pipe()?.0, stopper)).await?;
            let attempt = running.attempt().clone();
            // A job's files are never work, so `gc` may drop them if this process is killed.
            let _disposable = attempt.mark_disposable();
            (self.notify)(format!("running the {name} as the attempt {}, once", attempt.id()));
            let sink = || {
                progress.clone().map(|show| Box::new(Lines { show, pending: Vec::new() }) as Sink)
            };
            let (evidence, recorded) = running.finish([sink(), sink()]).await;
            recorded.map(|()| (attempt, evidence))
        })?;
        let status = super::attempts::status(&attempt, &evidence)?;
        if status == 0 && evidence.changes.as_ref().is_some_and(|changes| changes.files > 0) {
            (self.notify)(dropped_changes(name, &attempt)?);
        }
        attempt.files().iter().try_for_each(|part| workspace::remove_tree(part))?;
        (evidence.changes, evidence.home_repositories) = Default::default();
        evidence.size = Some(attempt.disk_usage());
        attempt.write(&evidence)?;
        if status == 0 {
            return Ok(());
        }
        Err(failure(name, &attempt, &evidence))
    }
}

/// The line that names what a job changed among the checkout's own files. Kept, those changes would
/// undo the user's later ones.
fn dropped_changes(name: &str, attempt: &AttemptDir) -> Result<String> {
    let mut paths = Vec::new();
    if let Some(workspace) = super::review::open(attempt, None)? {
        let review = workspace.review(&[])?;
        paths.extend(review.changes().map(|change| shell_word(change.path.as_path())));
    }
    let more = if paths.len() > MAX_NAMED { " and more" } else { "" };
    paths.truncate(MAX_NAMED);
    Ok(format!(
        "the {name}'s changes to files of the checkout are not kept: {}{more}",
        paths.join(", ")
    ))
}

fn failure(name: &str, attempt: &AttemptDir, evidence: &Evidence) -> Error {
    let outcome = evidence.outcome();
    if outcome.kind == OutcomeKind::Cancelled && outcome.reason.is_none() {
        return ErrorKind::Interrupted.error(format!("the {name} was stopped"));
    }
    let refusals = Vec::from_iter(evidence.relay.iter().flat_map(|relay| relay.lines()));
    let output = logs::NAMES.map(|log| logs::tail(&attempt.dir().join(log), MAX_LINE as u64));
    let output = String::from_utf8_lossy(&output.concat()).to_lowercase();
    let advice = ADVICE.iter().find(|(signs, _)| signs.iter().any(|sign| output.contains(sign)));
    let advice = advice.map(|(_, advice)| *advice).or((!refusals.is_empty()).then_some(USE_GRANTS));
    let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    let cause = outcome.reason.iter().map(Error::one_line).chain(last_lines(attempt));
    let cause = Vec::from_iter(cause.chain(refusals)).join("; ");
    let error = ErrorKind::InvalidInput
        .error(format!("the {name} {outcome}"))
        .remedy(format!("see `immure logs {}`{advice}", attempt.id()));
    if cause.is_empty() { error } else { error.because(cause) }
}

fn last_lines(attempt: &AttemptDir) -> Vec<String> {
    let tail = logs::tail(&attempt.dir().join(logs::NAMES[1]), MAX_LINE as u64);
    let lines = Vec::from_iter(tail.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()));
    lines[lines.len().saturating_sub(3)..].iter().map(|line| escape_bytes(line)).collect()
}

/// Shows a job's output line by line, as text.
struct Lines {
    show: Progress,
    pending: Vec<u8>,
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for byte in bytes {
            let is_end = matches!(byte, b'\n' | b'\r');
            self.pending.extend((!is_end).then_some(byte));
            if is_end && !self.pending.is_empty() || self.pending.len() == MAX_LINE {
                (self.show)(format!("| {}", escape_bytes(&std::mem::take(&mut self.pending))));
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
