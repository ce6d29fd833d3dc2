//! `gc`: remove what is no longer needed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::{REFUSED, output};
use crate::attempt::{self, Store, Stored};
use crate::engine::image;
use crate::error::Result;
use crate::text::{count, shell_word};
use crate::units::{Size, Span};
use crate::{runtime, workspace};

#[derive(clap::Args)]
pub struct Args {
    /// Keep attempts that are younger than this, such as 7d
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Also drop work that was not applied
    #[arg(long, short)]
    force: bool,
    /// Also remove unpacked images, if no attempt is live
    #[arg(long)]
    images: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Collected {
    removed: Vec<String>,
    kept: Vec<String>,
    /// Why each was kept, by its id.
    reasons: BTreeMap<String, String>,
    /// Directories with a worker's files whose attempt is gone.
    orphans: Vec<PathBuf>,
    bytes: u64,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open()?;
    let (mut status, mut collected) = (0, Collected::default());
    for stored in store.all()?.iter().filter(|stored| !stored.is_live()) {
        if let (Err(error), true) = (collect(stored, &args, &mut collected), stored.exists()) {
            output::say(error);
            status = REFUSED;
        }
    }
    if !args.dry_run {
        collected.orphans = attempt::sweep(&store, args.force)?;
    }
    let images_are_free = args.images && !store.unsettled()?.iter().any(Stored::is_live);
    if images_are_free {
        collected.bytes += workspace::disk_usage(&image::directory(store.root()));
        if !args.dry_run {
            image::remove_all(store.root())?;
        }
    }
    if args.json {
        return output::json(&collected).map(|()| status);
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let mut text = format!(
        "{verb} {}{} ({})\n",
        count(collected.removed.len(), "attempt"),
        if images_are_free { " and the images" } else { "" },
        Size(collected.bytes)
    );
    for id in &collected.kept {
        text += &format!("kept {id}: {}\n", collected.reasons[id]);
    }
    for dir in &collected.orphans {
        text += &format!("kept {}: a worker's files, whose attempt is gone\n", shell_word(dir));
    }
    if !collected.kept.is_empty() || !collected.orphans.is_empty() {
        text += "--force drops what was kept\n";
    }
    if args.images && !images_are_free {
        text += "kept the images, since an attempt is live\n";
    }
    output::print(text).map(|()| status)
}

fn collect(stored: &Stored, args: &Args, collected: &mut Collected) -> Result<()> {
    let evidence = stored.evidence().ok();
    let ended = evidence.as_ref().and_then(|evidence| evidence.ended).unwrap_or(stored.created());
    if args
        .older_than
        .is_some_and(|age| Timestamp::now().duration_since(ended).unsigned_abs() < age.0)
    {
        return Ok(());
    }
    // Only `rm --force` gives up on a host that cannot be reached just now.
    let is_remote = evidence.is_some_and(|evidence| evidence.remote.is_some());
    if !args.dry_run && (!args.force || is_remote) {
        runtime::block_on(stored.reconcile())?;
    }
    if let Some(reason) = (!args.force).then(|| stored.retention()).flatten() {
        collected.kept.push(stored.id().into());
        collected.reasons.insert(stored.id().into(), crate::text::escape(reason.to_string()));
        return Ok(());
    }
    let bytes = stored.disk_usage();
    if !args.dry_run {
        runtime::block_on(stored.remove(args.force))?.into_iter().for_each(output::say);
    }
    collected.removed.push(stored.id().into());
    collected.bytes += bytes;
    Ok(())
}
