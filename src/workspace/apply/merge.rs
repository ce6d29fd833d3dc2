//! Merging the user's and the worker's edits of one file.

use std::io;

use diffy::{ConflictStyle, MergeOptions};

use crate::workspace::git::Config;
use crate::workspace::review::{is_binary, line_changes};
use crate::workspace::tree::Content;

const MAX_SIZE: u64 = 16 << 20;
const MAX_CONFIG: u64 = 1 << 20;
/// The most changed lines that are merged. The time grows with the square of their number.
const MAX_CHANGED_LINES: usize = 20_000;

pub enum Merge {
    Clean(Content),
    /// With conflict markers.
    Marked(Content),
    Impossible(&'static str),
}

/// Merges a git configuration by appending the settings that the worker added. Its file was never
/// the user's, so their lines do not correspond.
pub fn merge_git_config(
    base: Option<&Content>,
    ours: &Content,
    theirs: &Content,
) -> io::Result<Merge> {
    let added = match base.filter(|_| ours.len().max(theirs.len()) <= MAX_CONFIG) {
        Some(base) => Config::additions(&base.bytes()?, &theirs.bytes()?),
        None => None,
    };
    let Some(added) = added else {
        return Ok(Merge::Impossible("the worker's settings cannot be read"));
    };
    let ours = ours.bytes()?;
    let gap: &[u8] = if ours.ends_with(b"\n") { b"" } else { b"\n" };
    Ok(Merge::Clean(Content::Bytes([&ours, gap, &added].concat())))
}

/// Merges three ways. `base` is `None` if it is lost.
pub fn merge(base: Option<&Content>, ours: &Content, theirs: &Content) -> io::Result<Merge> {
    if ours.same_as(theirs)? {
        return Ok(Merge::Clean(ours.clone()));
    }
    let Some(base) = base else {
        return Ok(Merge::Impossible("both changed it, and its first version is gone"));
    };
    for (unchanged, other) in [(ours, theirs), (theirs, ours)] {
        if base.same_as(unchanged)? {
            return Ok(Merge::Clean(other.clone()));
        }
    }
    if [base, ours, theirs].iter().any(|side| side.len() > MAX_SIZE) {
        return Ok(Merge::Impossible("both changed it, and it is too large to merge"));
    }
    let (base, ours, theirs) = (base.bytes()?, ours.bytes()?, theirs.bytes()?);
    if [&base, &ours, &theirs].iter().any(|side| is_binary(side)) {
        return Ok(Merge::Impossible("both changed it, and it is binary"));
    }
    if [&ours, &theirs].iter().any(|side| line_changes(&base, side) > MAX_CHANGED_LINES) {
        return Ok(Merge::Impossible("both changed it, in too many lines to merge"));
    }
    Ok(merge_text(&base, &ours, &theirs))
}

/// Merges text. The merge works on whole lines, or a marker would follow a last line that has no
/// newline. That newline is then merged by itself.
fn merge_text(base: &[u8], ours: &[u8], theirs: &[u8]) -> Merge {
    let is_open = |text: &[u8]| !text.is_empty() && !text.ends_with(b"\n");
    let closed = |text: &[u8]| [text, if is_open(text) { b"\n" } else { b"" }].concat();
    let stays_open = is_open(if is_open(ours) == is_open(base) { theirs } else { ours });
    let reopened = |mut text: Vec<u8>| {
        text.pop_if(|last| stays_open && *last == b'\n');
        Content::Bytes(text)
    };
    let merged = MergeOptions::new().set_conflict_style(ConflictStyle::Diff3).merge_bytes(
        &closed(base),
        &closed(ours),
        &closed(theirs),
    );
    match merged {
        Ok(clean) => Merge::Clean(reopened(clean)),
        Err(marked) if marked.ends_with(b">>>>>>> theirs\n") => {
            Merge::Marked(Content::Bytes(marked))
        }
        Err(marked) => Merge::Marked(reopened(marked)),
    }
}
