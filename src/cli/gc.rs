//! `gc`: remove what is no longer needed.

use super::output;
use crate::base::text::{count, shell_word};
use crate::base::{Context, Result, Size, Span};
use crate::service::gc::GcOptions;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// Keep attempts that are younger than this, such as 7d
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Also drop work that was not applied
    #[arg(long, short)]
    force: bool,
    /// Also remove the images that no kept attempt lies on, if no attempt is live
    #[arg(long)]
    images: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let Args { older_than, force, images, dry_run, .. } = args;
    let options = GcOptions { older_than, force, images, dry_run };
    let collected = crate::service::gc::collect(&Store::open(&Context::of_process())?, &options)?;
    collected.warnings.iter().for_each(output::say);
    let status = collected.errors.iter().cloned().map(output::fail).max().unwrap_or(0);
    if args.json {
        return output::json(&collected).map(|()| status);
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let mut text = format!(
        "{verb} {}{}{} ({})\n",
        count(collected.removed.len(), "attempt"),
        if collected.pool_trees > 0 {
            format!(", {} of the pool", count(collected.pool_trees, "tree"))
        } else {
            String::new()
        },
        if collected.images { " and the images" } else { "" },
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
    if args.images && !collected.images {
        text += "kept the images, since an attempt is live\n";
    }
    output::print(text).map(|()| status)
}
