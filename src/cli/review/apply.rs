//! `immure apply`

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::render::{self, JsonPath, json_held, json_path, reasons, say_list};
use super::signals::HeldSignals;
use super::target::{self, Target};
use crate::base::runtime;
use crate::base::text::{count, shell_word};
use crate::base::{ErrorKind, Result};
use crate::cli::output::{self, INCOMPLETE};
use crate::record::REFUSED_STATUS as REFUSED;
use crate::service::review::SettledWork;
use crate::store::{AttemptDir, Intent};
use crate::workspace::{Applied, ApplyRequest, BranchRequest, Checkpoint, Effect, RelPath, Undone};

/// The status when the checkout was changed and the apply did not complete.
const PARTLY_APPLIED: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Say what would happen, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Go on despite conflicts, and mark them in the files
    #[arg(long, alias = "markers", conflicts_with_all = ["undo", "branch"])]
    conflict_markers: bool,
    /// Take back the attempt's latest apply
    #[arg(long, conflicts_with = "branch")]
    undo: bool,
    /// Bring the worker's commits to a new branch, and leave the working tree alone
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Sign those commits on the host, as `git commit -S` would
    #[arg(long, requires = "branch")]
    sign: bool,
    /// Take a checkpoint of a running attempt, and apply that
    #[arg(long)]
    live: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

/// Runs the command. Status 125 is given only if the checkout is as it was.
pub fn run(args: Args) -> Result<u8> {
    let signals = HeldSignals::default();
    apply(args, &signals).or_else(|error| {
        let status = match error.kind() {
            ErrorKind::PartlyApplied => PARTLY_APPLIED,
            ErrorKind::Interrupted => signals.status().unwrap_or(REFUSED),
            _ => return Err(error),
        };
        output::fail(error);
        Ok(status)
    })
}

fn apply(args: Args, signals: &HeldSignals) -> Result<u8> {
    let (attempt, mut checkpoint, paths) = args.target.find(Intent::Change)?;
    let label = shell_word(attempt.label());
    if !paths.is_empty() && (args.undo || args.branch.is_some()) {
        return Err(ErrorKind::InvalidInput
            .error("--undo and --branch take no paths")
            .remedy("name only the attempt"));
    }

    if checkpoint.is_none() && attempt.is_live() {
        if args.undo {
            checkpoint = Checkpoint::list(&attempt.workspace_dir())?.last().map(|last| last.number);
        } else if args.live {
            checkpoint = Some(runtime::block_on(attempt.checkpoint())?.number);
        }
    }
    // The hints below have to name the same state again.
    let label = checkpoint.map_or(label.clone(), |number| format!("{label}@{number}"));
    let (applied, here) = match SettledWork::open(&attempt, checkpoint)? {
        None if args.undo || args.branch.is_some() || !paths.is_empty() => {
            return Err(ErrorKind::WrongState.error(format!("the attempt {label} changed nothing")));
        }
        None => (Applied { done: !args.dry_run, ..Default::default() }, RelPath::default()),
        Some(work) => {
            let workspace = &work.workspace;
            let others = attempt.store().interrupted_applies(Some(workspace.checkout()))?;
            others.iter().map(AttemptDir::interrupted_note).for_each(output::say);
            if let Some(name) = &args.branch {
                let branched =
                    work.branch(&BranchRequest { name, sign: args.sign, dry_run: args.dry_run })?;
                let reported =
                    super::branch::report(attempt.id(), name, &branched, args.dry_run, args.json);
                return after_report(reported, !args.dry_run);
            }
            if args.undo {
                let undone = workspace.undo(args.dry_run, &|| signals.check())?;
                let reported = report_undo(attempt.id(), &undone, args.dry_run, args.json);
                return after_report(reported, !args.dry_run);
            }
            let (paths, here) = (target::resolve(workspace, &paths)?, target::here(workspace)?);
            let request =
                ApplyRequest { paths, markers: args.conflict_markers, dry_run: args.dry_run };
            (work.apply(&request, &|| signals.check())?, here)
        }
    };
    let is_stopped = !applied.conflicts.is_empty() && !args.conflict_markers && !applied.done;
    let reported = if args.json {
        output::json(&as_json(attempt.id(), &applied, args.dry_run))
    } else {
        if let Some(undone) = &applied.recovered {
            output::say("an earlier apply was interrupted, so it was taken back first");
            say_left(undone);
        }
        if is_stopped {
            say_conflicts(&applied, &label);
            Ok(())
        } else {
            report(&applied, &label, &here)
        }
    };
    let status = match applied.conflicts.len() {
        0 => 0,
        _ if is_stopped && applied.recovered.is_some() => PARTLY_APPLIED,
        _ if is_stopped => REFUSED,
        _ => INCOMPLETE,
    };
    after_report(reported.map(|()| status), applied.done || applied.recovered.is_some())
}

/// Gives the exit status. If the checkout was changed, a lost report must not make that 125.
fn after_report(status: Result<u8>, is_done: bool) -> Result<u8> {
    match status {
        Err(error) if is_done => {
            output::say(error.within("the checkout was changed, but the report was lost"));
            Ok(INCOMPLETE)
        }
        status => status,
    }
}

fn say_conflicts(applied: &Applied, label: &str) {
    let heading = format!(
        "nothing was applied: {} with your own edits",
        count(applied.conflicts.len(), "conflict")
    );
    say_list(heading, applied.conflicts.iter().map(|conflict| (&conflict.path, &*conflict.reason)));
    output::say(format!(
        "`immure apply {label} --conflict-markers` applies the rest, marks the conflicts in text, and keeps your side of the others"
    ));
}

fn report(applied: &Applied, label: &str, here: &RelPath) -> Result<()> {
    let line = |effect: &Effect| format!("{:9} {}\n", effect.action.as_str(), effect.path);
    output::print(applied.effects.iter().map(line).collect::<String>())?;
    let changes = count(applied.effects.len(), "change");
    output::say(match applied.done {
        _ if applied.effects.is_empty() && applied.is_repeat => {
            format!(
                "nothing new to apply; to apply it afresh, first run `immure apply {label} --undo`"
            )
        }
        _ if applied.effects.is_empty() => "nothing to apply".into(),
        true => format!("applied {changes}; `immure apply {label} --undo` takes that back"),
        false => format!("would apply {changes}"),
    });
    for (marked, heading) in
        [(true, "to resolve at the markers"), (false, "left as yours, unapplied")]
    {
        let conflicts: Vec<_> =
            applied.conflicts.iter().filter(|conflict| conflict.can_be_marked == marked).collect();
        if !conflicts.is_empty() {
            let heading = format!("{} {heading}:", count(conflicts.len(), "conflict"));
            say_list(heading, conflicts.iter().map(|conflict| (&conflict.path, &*conflict.reason)));
        }
    }
    if !applied.held.is_empty() {
        say_list(
            format!("held back {}:", count(applied.held.len(), "path")),
            reasons(&applied.held),
        );
    }
    if let Some(held) = applied.held.iter().find(|held| held.can_be_named) {
        let path = as_argument(&held.path, here);
        output::say(format!(
            "read one with `immure diff {label} {path}`, and take it with `immure apply {label} {path}`"
        ));
    }
    if applied.has_commits {
        render::say_commits(label);
    }
    if applied.ignored > 0 {
        output::say(format!("left out {}", count(applied.ignored, "ignored path")));
    }
    Ok(())
}

/// `path` as the user would type it in the directory `here`.
fn as_argument(path: &RelPath, here: &RelPath) -> String {
    let (ups, rest) = (here.lineage().enumerate())
        .find_map(|(ups, dir)| Some((ups, path.below(dir)?)))
        .unwrap_or((0, path.as_bytes()));
    let start = if ups == 0 && rest.starts_with(b"-") { "./".into() } else { "../".repeat(ups) };
    shell_word(OsStr::from_bytes(&[start.as_bytes(), rest].concat()))
}

fn as_json(attempt: &str, applied: &Applied, dry_run: bool) -> serde_json::Value {
    let changes = applied
        .effects
        .iter()
        .map(|effect| json_path(&effect.path, json!({ "action": effect.action.as_str() })));
    let conflicts = applied.conflicts.iter().map(|conflict| {
        json_path(
            &conflict.path,
            json!({ "reason": conflict.reason, "can_be_marked": conflict.can_be_marked }),
        )
    });
    json!({
        "version": 1,
        "attempt": attempt,
        "dry_run": dry_run,
        "applied": applied.done,
        "changes": changes.collect::<Vec<_>>(),
        "conflicts": conflicts.collect::<Vec<_>>(),
        "held_back": json_held(&applied.held),
        "ignored": applied.ignored,
        "recovered": applied.recovered.as_ref().map(undone_json),
    })
}

fn undone_json(undone: &Undone) -> serde_json::Value {
    let paths = |paths: &[RelPath]| paths.iter().map(JsonPath::from).collect::<Vec<_>>();
    let rescued = undone.rescued.as_ref().map(|dir| dir.to_string_lossy());
    json!({ "restored": paths(&undone.restored), "left": paths(&undone.left), "rescued": rescued })
}

fn report_undo(attempt: &str, undone: &Undone, dry_run: bool, json: bool) -> Result<u8> {
    if json {
        output::json(
            &json!({ "version": 1, "attempt": attempt, "dry_run": dry_run, "undone": undone_json(undone) }),
        )?;
        return Ok(0);
    }
    output::print(
        undone.restored.iter().map(|path| format!("restored  {path}\n")).collect::<String>(),
    )?;
    let verb = if dry_run { "would take back" } else { "took back" };
    output::say(format!("{verb} {}", count(undone.restored.len(), "change")));
    say_left(undone);
    Ok(0)
}

fn say_left(undone: &Undone) {
    if !undone.left.is_empty() {
        say_list(
            "these were changed after it, and were not taken back:".into(),
            undone.left.iter().map(|path| (path, "")),
        );
    }
    if let Some(dir) = &undone.rescued {
        output::say(format!(
            "their earlier versions are in {}, until the attempt is removed",
            shell_word(dir)
        ));
    }
}
