//! `build` and `images`.

use std::sync::Arc;

use super::options::Options;
use super::output;
use crate::base::{Context, Result, Size};
use crate::host::Host;
use crate::image::{Images, Listed};
use crate::service::prepare;
use crate::service::request::RunRequest;
use crate::workspace::Progress;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Build or unpack the image that `run` would use, and print its id [default: ./Dockerfile]
    Build(Box<BuildArgs>),
    /// List the images, with their sizes
    Images(ListArgs),
}

#[derive(clap::Args)]
pub struct BuildArgs {
    /// Say nothing but errors
    #[arg(long, short)]
    quiet: bool,
    /// Print the id as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Build(args) => build(*args),
        Command::Images(args) => list(&args),
    }
    .map(|()| 0)
}

fn build(BuildArgs { quiet, json, options }: BuildArgs) -> Result<()> {
    let progress = (!quiet).then(|| Arc::new(output::say) as Progress);
    let request = RunRequest {
        progress: progress.clone(),
        interrupt: Some(super::run::stop_on_signals),
        ..options.into_request()?
    };
    let id = prepare::image(request, &|line| progress.iter().for_each(|say| say(line.clone())))?.id;
    if json { output::json(&serde_json::json!({ "id": id })) } else { output::print(id + "\n") }
}

fn list(args: &ListArgs) -> Result<()> {
    let listed = Images::open(&Host::read(&Context::of_process())?)?.list();
    if args.json {
        return output::json(&listed);
    }
    let row = |image: &Listed| {
        let names = Vec::from_iter(image.names.clone()).join(", ");
        let origin = format!("{:?}", image.origin).to_lowercase();
        [
            image.id[..12].into(),
            origin,
            Size(image.bytes).to_string(),
            Size(image.own_bytes).to_string(),
            names,
        ]
    };
    output::print(output::table(
        ["ID", "ORIGIN", "SIZE", "UNSHARED", "NAMES"],
        listed.iter().map(row),
    ))
}
