//! `gc`: remove what is no longer needed.

use jiff::Timestamp;
use serde::Serialize;

use super::{REFUSED, output};
use crate::attempt::{self, Store, Stored};
use crate::engine::image;
use crate::error::Result;
use crate::text::count;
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
    /// Those that hold unapplied work.
    kept: Vec<String>,
    bytes: u64,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open()?;
    let (mut status, mut collected) = (0, Collected::default());
    for stored in store.all()?.iter().filter(|stored| !stored.is_live()) {
        if let (Err(error), true) = (collect(stored, &args, &mut collected), stored.dir().exists())
        {
            output::say(error);
            status = REFUSED;
        }
    }
    if !args.dry_run {
        attempt::sweep(&store)?;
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
    if !collected.kept.is_empty() {
        text += &format!(
            "kept for their unapplied work, which --force drops: {}\n",
            collected.kept.join(" ")
        );
    }
    if args.images && !images_are_free {
        text += "kept the images, since an attempt is live\n";
    }
    output::print(text).map(|()| status)
}

fn collect(stored: &Stored, args: &Args, collected: &mut Collected) -> Result<()> {
    if let Some(age) = args.older_than {
        let evidence = stored.evidence()?;
        if Timestamp::now()
            .duration_since(evidence.ended.unwrap_or(evidence.created))
            .unsigned_abs()
            < age.0
        {
            return Ok(());
        }
    }
    // Only `rm --force` gives up on a host that cannot be reached just now.
    if !args.dry_run && (!args.force || stored.evidence().is_ok()) {
        runtime::block_on(stored.reconcile())?;
    }
    if !args.force && stored.has_unapplied_work() {
        collected.kept.push(stored.id().into());
        return Ok(());
    }
    let bytes = workspace::disk_usage(&stored.dir());
    if !args.dry_run {
        runtime::block_on(stored.remove(args.force))?;
    }
    collected.removed.push(stored.id().into());
    collected.bytes += bytes;
    Ok(())
}
