//! `spec`: the OCI runtime spec of a run, without the run.

use super::options::Options;
use super::output;
use crate::base::{ErrorKind, Result};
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
    let (_, backend, _) =
        crate::service::prepare::plan(args.options.into_request()?, &|line| output::say(line))?;
    let plan = backend
        .plan()
        .ok_or_else(|| ErrorKind::InvalidInput.error("the other host makes its own spec"))?;
    if args.plan { output::json(plan) } else { output::json(&oci::spec(plan)?) }.map(|()| 0)
}
