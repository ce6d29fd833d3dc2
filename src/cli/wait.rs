//! `wait`: until an attempt has ended.

use super::target::Named;
use super::{output, summary};
use crate::base::{Result, runtime};
use crate::record::State;
use crate::service::attempts;
use crate::store::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Print the evidence
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let attempt = args.named.find(Intent::Read)?;
    let evidence = runtime::block_on(attempt.wait())?;
    if args.json {
        output::json(&evidence)?;
    } else if evidence.state == State::Settled {
        summary::say(&attempt, &evidence, !attempt.exists(), false, false)?;
    }
    attempts::status(&attempt, &evidence)
}
