//! `run`, `create`, `resume` and `fork`. The process that runs one of them is the attempt's supervisor.

use std::io::{self, IsTerminal};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::console::{self, Console};
use super::events::Reporter;
use super::options::{self, Options};
use super::target::Named;
use super::{detach, output, summary, terminal};
use crate::base::{Context, ErrorKind, Result, ResultExt, Span, runtime};
use crate::host::process::Handle;
use crate::sandbox::{Stop, Stopper};
use crate::service::attempts;
use crate::service::request::RunRequest;
use crate::store::{Intent, LAST, Store};
use crate::supervisor::AttemptIo;
use crate::sys;
use crate::workspace::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// Keep nothing afterwards: no record, no logs and none of the worker's changes
    #[arg(long)]
    rm: bool,
    #[command(flatten)]
    how: RunOptions,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// End the sandbox when this process ends
    #[arg(long, value_name = "PID")]
    owner: Option<i32>,
    #[command(flatten)]
    run: Args,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    how: RunOptions,
}

#[derive(clap::Args)]
pub struct ForkArgs {
    /// A name, a prefix of an id or `last`, with @N for a checkpoint
    #[arg(value_name = "ATTEMPT[@N]", default_value = LAST)]
    attempt: String,
    /// Keep nothing of the fork afterwards
    #[arg(long)]
    rm: bool,
    #[command(flatten)]
    how: RunOptions,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Be the process that supervises this attempt, and not one that carries its link
    #[arg(long, value_name = "ID")]
    hold: Option<String>,
    /// How long to wait for `reconcile`, once the caller is lost
    #[arg(long, value_name = "TIME", default_value = "0s")]
    keep: Span,
}

#[derive(clap::Args)]
struct RunOptions {
    /// A name by which other commands can find the attempt
    #[arg(long)]
    name: Option<String>,
    /// A label by which `ps`, `stop`, `wait` and `rm` can select it
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Print the id once the gate has passed, and leave the attempt running
    #[arg(long, short)]
    detach: bool,
    /// Run on an SSH host, k8s://[CONTEXT/]NAMESPACE or slurm://[PARTITION]; credentials stay here
    #[arg(long, value_name = "WHERE")]
    remote: Option<String>,
    /// Hold a request that no grant covers until you answer with `immure approve` or `deny`
    #[arg(long)]
    ask: bool,
    /// Say nothing but errors
    #[arg(long, short)]
    quiet: bool,
    /// Give the summary, or with --detach the id, as JSON
    #[arg(long)]
    json: bool,
    /// Write lifecycle, receipt and approval events to this descriptor, as JSON Lines
    #[arg(long, value_name = "FD")]
    events: Option<RawFd>,
    #[command(flatten)]
    tty: console::Choice,
    #[arg(long = detach::FLAG, hide = true)]
    detached: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<u8> {
    supervise(args.how, RunRequest { remove: args.rm, ..RunRequest::default() }, None)
}

/// Starts a detached sandbox that runs nothing.
pub fn create(CreateArgs { owner, run: Args { rm, mut how } }: CreateArgs) -> Result<u8> {
    how.detach = true;
    supervise(how, RunRequest { remove: rm, is_idle: true, ..RunRequest::default() }, owner)
}

pub fn fork(args: ForkArgs) -> Result<u8> {
    let origin = Store::open(&Context::of_process())?.find_at(&args.attempt, Intent::Change)?;
    supervise(
        args.how,
        RunRequest { remove: args.rm, fork: Some(origin), ..RunRequest::default() },
        None,
    )
}

pub fn resume(args: ResumeArgs) -> Result<u8> {
    let resume = Some(args.named.find(Intent::Change)?);
    supervise(args.how, RunRequest { resume, ..RunRequest::default() }, None)
}

/// Runs the server of `--remote`.
pub fn serve(ServeArgs { hold, keep }: ServeArgs) -> Result<u8> {
    let context = Context::of_process();
    let Some(id) = hold else {
        return runtime::block_on(crate::remote::front(&context)).map(|()| 0);
    };
    configure_process();
    runtime::block_on(async {
        let stopper = Stopper::default();
        stop_on_signals(&stopper).context("cannot catch signals")?;
        crate::remote::hold(&id, keep.0, stopper, &context).await.map(|()| 0)
    })
}

/// Runs an attempt to its end. `kind` has what the command itself decides, and `how` its options.
fn supervise(how: RunOptions, kind: RunRequest, owner: Option<i32>) -> Result<u8> {
    let RunRequest { remove, resume, fork, is_idle, .. } = kind;
    if how.detach && how.events == Some(1) {
        return Err(ErrorKind::InvalidInput
            .error("cannot write events to descriptor 1")
            .because("with --detach it carries the id")
            .remedy("use another, as in `--events 3 3>events.jsonl`"));
    }
    if how.detach && !how.detached {
        return detach::start(!is_idle && how.tty.given().is_none() && io::stdin().is_terminal());
    }
    let events = how.events.map(events_descriptor).transpose()?;
    if how.detached {
        detach::leave_session();
    }
    let interactive = how.tty.given().unwrap_or_else(|| !how.detached && terminal::interactive());
    let request = RunRequest {
        name: how.name,
        labels: options::labels(&how.label),
        is_idle,
        ask: how.ask,
        remote: how.remote,
        remove,
        interactive,
        resume,
        fork,
        progress: (!how.quiet).then(|| Arc::new(output::say) as Progress),
        interrupt: Some(stop_on_signals),
        ..how.options.into_request()?
    };
    let tell = |line: String| {
        if !how.quiet {
            output::say(line)
        }
    };
    let prepared = crate::service::prepare::prepare(request, &tell)?;

    configure_process();
    let reporter = Reporter::new(events, how.quiet);
    let status = runtime::block_on(async {
        let stopper = Stopper::default();
        stop_on_signals(&stopper).context("cannot catch signals")?;
        owner.map(|pid| stop_with_owner(&stopper, pid)).transpose()?;
        let (stdin, keys) = io::pipe().context("cannot make a pipe")?;
        let attempt_io = AttemptIo {
            stdin,
            terminal: interactive.then(|| console::terminal(how.detached)),
            keyboard: interactive
                .then(|| keys.try_clone().map(Into::into))
                .transpose()
                .context("cannot make a pipe")?,
            stopper: stopper.clone(),
            listener: reporter.listener(),
            port_server: None,
        };
        let running = match prepared.start(attempt_io).await {
            Err(error) if stopper.is_asked() => {
                tell(error.to_string());
                return Ok(stopper.asked().await.outcome.status);
            }
            started => started?,
        };
        let attempt = running.attempt().clone();
        if how.detached {
            drop(keys);
            detach::report_started(attempt.id(), how.json);
            return Ok(running.finish([None, None]).await.0.outcome().status);
        }
        // From here the attempt has to be finished, so a terminal that fails only stops it.
        let console =
            Console::open(interactive).inspect_err(|_| stopper.stop(Stop::by_signal(libc::SIGHUP)));
        let sinks = console.as_ref().map_or([None, None], |console| console.sinks().map(Some));
        console::type_into(keys, None);
        let resize = running.resizer();
        let (evidence, recorded) = tokio::select! {
            finished = running.finish(sinks) => finished,
            never = console::follow_window(interactive, resize) => match never {},
        };
        drop(console?);
        summary::say(&attempt, &evidence, remove, how.json, how.quiet)?;
        recorded.and_then(|()| attempts::status(&attempt, &evidence))
    });
    reporter.finish();
    status
}

fn events_descriptor(fd: RawFd) -> Result<OwnedFd> {
    let writable = |fd: OwnedFd| rustix::io::write(&fd, &[]).map(|_| fd).map_err(io::Error::from);
    sys::descriptors::take_inherited(fd).and_then(writable).map_err(|cause| {
        ErrorKind::InvalidInput
            .error(format!("cannot write events to descriptor {fd}"))
            .because(cause)
            .remedy("open it for writing, as in `--events 3 3>events.jsonl`")
    })
}

/// Sets signal dispositions and makes this process a subreaper. The library never does either.
pub fn configure_process() {
    // A supervisor that is suspended keeps no deadline, while its worker runs on.
    for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        sys::signals::set_ignored(signal, true);
    }
    sys::signals::set_ignored(libc::SIGCHLD, false);
    // Orphans of the engine come here to be reaped, since a container's PID 1 may never do so.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Stops the attempt when the process `pid` ends.
fn stop_with_owner(stopper: &Stopper, pid: i32) -> Result<()> {
    let owner = Handle::open(pid).ok().flatten().ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("there is no process {pid} to own the sandbox"))
            .remedy("give the pid of one that runs, such as $$")
    })?;
    let stopper = stopper.clone();
    tokio::spawn(async move {
        let _ = owner.ended().await;
        stopper.stop(Stop::by_signal(libc::SIGHUP));
    });
    Ok(())
}

/// Stops the attempt on a fatal signal. A second signal skips the grace period.
pub fn stop_on_signals(stopper: &Stopper) -> io::Result<()> {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        // Under `nohup`, a hang-up stays ignored.
        if number == libc::SIGHUP && sys::signals::set_ignored(number, true) {
            continue;
        }
        let (mut caught, stopper) = (signal(SignalKind::from_raw(number))?, stopper.clone());
        tokio::spawn(async move {
            while caught.recv().await.is_some() {
                let grace = stopper.is_asked().then_some(Duration::ZERO);
                stopper.stop(Stop { grace, ..Stop::by_signal(number) });
            }
        });
    }
    Ok(())
}
