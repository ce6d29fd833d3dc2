//! `checkpoint` and `checkpoints`.

use super::output;
use super::target::Named;
use crate::base::{Result, runtime};
use crate::store::Intent;
use crate::workspace::Checkpoint;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn take(args: Args) -> Result<u8> {
    let checkpoint = runtime::block_on(args.named.find(Intent::Change)?.checkpoint())?;
    match args.json {
        true => output::json(&checkpoint),
        false => output::print(format!("{}\n", checkpoint.number)),
    }
    .map(|()| 0)
}

pub fn list(args: Args) -> Result<u8> {
    let attempt = args.named.find(Intent::Read)?;
    attempt.refuse_if_resumed()?;
    let all = Checkpoint::list(&attempt.workspace_dir())?;
    if args.json {
        return output::json(&all).map(|()| 0);
    }
    let cells = all.iter().map(|one| {
        [
            format!("{}@{}", attempt.label(), one.number),
            one.created.strftime("%FT%TZ").to_string(),
            if one.automatic { "timer" } else { "request" }.into(),
            one.files.to_string(),
        ]
    });
    output::print(output::table(["CHECKPOINT", "TAKEN", "BY", "CHANGED"], cells)).map(|()| 0)
}
