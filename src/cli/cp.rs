//! `cp`: a file or a directory into an attempt, or out of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::output::{self, INCOMPLETE};
use crate::base::{Context, ErrorKind, Result};
use crate::service::copy;
use crate::store::{Intent, Store};

#[derive(clap::Args)]
pub struct Args {
    /// A path of yours, or ATTEMPT[@N]:PATH
    source: PathBuf,
    /// ATTEMPT:PATH, or a path of yours. A directory that exists gets the copy inside it
    target: PathBuf,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Context::of_process())?;
    match (inside(&args.source), inside(&args.target)) {
        (None, Some((name, path))) => {
            copy::copy_in(&store.find(name, Intent::Change)?, &args.source, path).map(|()| 0)
        }
        (Some((name, path)), None) => {
            let (attempt, checkpoint) = store.find_at(name, Intent::Read)?;
            let left_out = copy::copy_out(&attempt, checkpoint, path, &args.target)?;
            for path in left_out.iter().take(20) {
                output::say(format!(
                    "left out {path}: a special file, or a symlink that leads out of the copy"
                ));
            }
            Ok(if left_out.is_empty() { 0 } else { INCOMPLETE })
        }
        _ => Err(ErrorKind::InvalidInput
            .error("exactly one of the two paths must be in an attempt")
            .remedy(
                "write that one as ATTEMPT:PATH, and begin your own with ./ if it has a colon",
            )),
    }
}

/// Splits `ATTEMPT:PATH`. An empty path is the worker's directory.
fn inside(word: &Path) -> Option<(&str, &Path)> {
    let bytes = word.as_os_str().as_bytes();
    let (name, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b':')?);
    let path = if rest.len() == 1 { b"." } else { &rest[1..] };
    Some((
        str::from_utf8(name).ok().filter(|name| !name.contains('/'))?,
        OsStr::from_bytes(path).as_ref(),
    ))
}
