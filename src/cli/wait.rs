//! `wait`: until an attempt has ended.

use super::{Named, output, summary};
use crate::attempt::{Intent, State};
use crate::error::Result;
use crate::runtime;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Print the evidence
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let stored = args.named.find(Intent::Read)?;
    let evidence = runtime::block_on(stored.wait())?;
    if args.json {
        output::json(&evidence)?;
    } else if evidence.state == State::Settled {
        summary::say(&stored, &evidence, !stored.exists(), false, false)?;
    }
    summary::status(&stored, &evidence)
}
