//! `immure verify`

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use crate::base::text::escape;
use crate::base::{ErrorKind, Result};
use crate::bundle::{self, Signature, Trust, Verification};
use crate::cli::output;

const GZIP: &[u8] = b"\x1f\x8b";

#[derive(clap::Args)]
pub struct Args {
    /// A tar written by `immure export`
    bundle: PathBuf,
    /// Require a signature by one of the SSH public keys in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Require a signature by someone in this allowed_signers file
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    signers: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let unusable = ErrorKind::InvalidInput.error(format!("cannot read {}", args.bundle.display()));
    let mut file = File::open(&args.bundle).map(BufReader::new).map_err(|cause| {
        unusable.clone().because(cause).remedy("name a tar that `immure export` wrote")
    })?;
    if file.fill_buf().is_ok_and(|start| start.starts_with(GZIP)) {
        return Err(unusable.because("it is compressed").remedy("unpack it with gunzip first"));
    }
    let trust = args.key.map(Trust::Keys).or(args.signers.map(Trust::Signers));
    let found = bundle::verify(file, &trust.unwrap_or(Trust::Unstated))?;
    if args.json { output::json(&found) } else { output::print(render(&found)) }?;
    Ok(u8::from(!found.intact))
}

fn render(found: &Verification) -> String {
    let mut lines = vec![if found.intact { "intact" } else { "NOT INTACT" }.to_owned()];
    let mut add = |label: &str, text: &str| lines.push(format!("  {label:<9} {}", escape(text)));
    found.problems.iter().for_each(|problem| add("problem", problem));
    if let Some(attempt) = &found.attempt {
        add("attempt", &attempt.to_string());
        add("files", &found.files.join(", "));
    }
    match &found.signature {
        Signature::Absent => add("signature", "none"),
        Signature::Invalid => add("signature", "invalid"),
        Signature::Valid { key } => add("signature", &format!("by {key}")),
        Signature::Trusted { key } => add("signature", &format!("by {key}, which you named")),
    }
    found.notes.iter().for_each(|note| add("note", note));
    lines.join("\n") + "\n"
}
