//! `immure export`

use std::path::PathBuf;

use crate::base::text::{count, escape, shell_word};
use crate::base::{Context, Result};
use crate::bundle;
use crate::cli::output::{self, INCOMPLETE};
use crate::store::{Intent, Store};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id prefix or `last`, with @N for the patch of a checkpoint
    #[arg(default_value = "last")]
    attempt: String,
    /// The tar to write [default: immure-ID.tar]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sign it with this SSH key, through `ssh-keygen -Y`
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (attempt, checkpoint) =
        Store::open(&Context::of_process())?.find_at(&args.attempt, Intent::Read)?;
    let path = args.output.unwrap_or_else(|| format!("immure-{}.tar", attempt.id()).into());
    let (manifest, is_complete) =
        bundle::export(&attempt, checkpoint, &path, args.sign.as_deref())?;
    let status = if is_complete { 0 } else { INCOMPLETE };
    if args.json {
        let (path, signed) = (path.to_string_lossy(), args.sign.is_some());
        output::json(
            &serde_json::json!({ "version": 1, "path": path, "signed": signed, "manifest": manifest }),
        )?;
        return Ok(status);
    }
    manifest.notes.iter().map(escape).for_each(output::say);
    let (files, path) = (count(manifest.files.len(), "file"), shell_word(path));
    let signed = if args.sign.is_some() { "signed" } else { "unsigned" };
    output::say(format_args!("exported {files}, {signed}; check them with: immure verify {path}"));
    Ok(status)
}
