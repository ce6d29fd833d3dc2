//! `immure receipts`.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::base::text::{count, escape, shell_word};
use crate::base::{Result, Size};
use crate::cli::output;
use crate::cli::target::Named;
use crate::record::{OperationOutcome, Receipt};
use crate::relay::Follower;
use crate::store::{AttemptDir, Intent};

const POLL: Duration = Duration::from_millis(50);
const HEAD: [&str; 8] =
    ["#", "TIME", "GRANT", "OUTCOME", "STATUS", "SENT", "RECEIVED", "OPERATION"];
/// The column widths for `--follow`, which cannot measure the rows in advance.
const WIDTHS: [usize; 8] = [4, 20, 20, 32, 6, 9, 9, 0];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Print each receipt as its operation ends, until the attempt does
    #[arg(long, short)]
    follow: bool,
    /// Only the receipts of this grant
    #[arg(long, value_name = "ID")]
    grant: Option<String>,
    /// Print one line of JSON for each operation
    #[arg(long)]
    json: bool,
}

impl Args {
    fn wants(&self, receipt: &Receipt) -> bool {
        self.grant.is_none() || self.grant == receipt.grant
    }
}

pub fn run(args: Args) -> Result<()> {
    let attempt = args.named.find(Intent::Read)?;
    if args.follow && attempt.is_live() {
        return follow(&attempt, &args);
    }
    let history = crate::service::grants::receipts(&attempt)?;
    let receipts: Vec<_> = history.receipts.iter().filter(|receipt| args.wants(receipt)).collect();
    if args.json {
        receipts.iter().try_for_each(output::json_line)?;
    } else if receipts.is_empty() {
        output::say(match &args.grant {
            Some(id) => format!(
                "there are no receipts under {}; `immure grants` lists the ids",
                shell_word(id)
            ),
            None => "there are no receipts".into(),
        });
    } else {
        output::print(output::table(HEAD, receipts.iter().map(|receipt| row(receipt))))?;
    }
    if let Some(usage) = history.summary.usage.filter(|_| !args.json && args.grant.is_none()) {
        output::say(format!("in all, {usage}"));
    }
    if history.summary.suppressed > 0 {
        let refusals = count(history.summary.suppressed, "more refusal");
        output::say(format!("{refusals} came too fast to get a receipt each"));
    }
    if receipts.iter().any(|receipt| receipt.outcome.is_none()) && !attempt.is_live() {
        output::say(format!("`immure reconcile {}` closes the open receipts", attempt.label()));
    }
    Ok(())
}

fn follow(attempt: &AttemptDir, args: &Args) -> Result<()> {
    let print_row = |cells: [String; 8]| {
        let cells =
            cells.iter().zip(WIDTHS).map(|(cell, width)| format!("{:width$}", escape(cell)));
        output::print(cells.collect::<Vec<_>>().join("  ") + "\n")
    };
    let show = |receipt: &Receipt| match args.json {
        _ if !args.wants(receipt) => Ok(()),
        true => output::json_line(receipt),
        false => print_row(row(receipt)),
    };
    if !args.json {
        print_row(HEAD.map(Into::into))?;
    }
    let mut follower = Follower::new(&attempt.relay_dir());
    loop {
        let live = attempt.is_live();
        follower.poll()?.iter().try_for_each(show)?;
        if !live {
            return follower.open().try_for_each(show);
        }
        if reader_leaves_within(POLL) {
            return Ok(());
        }
    }
}

/// Waits up to `time` for standard output to close, so that `receipts --follow | head -1` ends.
fn reader_leaves_within(time: Duration) -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Timespec::try_from(time).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

fn row(receipt: &Receipt) -> [String; 8] {
    let outcome = match (receipt.outcome, receipt.refusal) {
        (None, _) => "open".into(),
        (Some(outcome), Some(refusal)) => format!("{outcome} ({refusal})"),
        (Some(outcome), None) => outcome.to_string(),
    };
    let operation = match &receipt.detail {
        // Package managers do not show the worker why, so nobody else would tell the user.
        Some(why)
            if receipt.outcome != Some(OperationOutcome::Refused) || receipt.kind == "packages" =>
        {
            format!("{} ({why})", receipt.operation)
        }
        _ => receipt.operation.clone(),
    };
    let redactions = (receipt.redactions > 0).then(|| count(receipt.redactions, "redaction"));
    let remarks = [receipt.model.clone(), receipt.usage.map(|usage| usage.to_string()), redactions];
    let operation = remarks.iter().flatten().fold(operation, |line, remark| line + "; " + remark);
    [
        receipt.number.to_string(),
        output::moment(receipt.at),
        receipt.grant.clone().unwrap_or_else(|| "-".into()),
        outcome,
        receipt.status.map_or_else(|| "-".into(), |status| status.to_string()),
        Size(receipt.sent).to_string(),
        Size(receipt.received).to_string(),
        operation,
    ]
}
