//! `spec`: the OCI runtime spec of a run, without the run.

use super::options::Options;
use super::output;
use crate::attempt;
use crate::error::{Error, Result};
use crate::plan::oci;

#[derive(clap::Args)]
pub struct Args {
    /// Print the plan that the spec is made from
    #[arg(long)]
    plan: bool,
    /// Changes nothing: the spec is JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<u8> {
    let prepared = attempt::prepare(args.options.into_request()?, &|line| output::say(line))?;
    let plan = prepared.plan().ok_or_else(|| Error::new("the other host makes its own spec"))?;
    if args.plan { output::json(plan) } else { output::json(&oci::spec(plan)?) }.map(|()| 0)
}
