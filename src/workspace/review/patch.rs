//! One change as git would write it.

use std::cell::Cell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gix::bstr::ByteSlice;
use gix::validate::path::component;
use similar::{Algorithm, DiffOp, DiffTag};

use super::change::Change;
use crate::base::text;
use crate::workspace::path::RelPath;
use crate::workspace::tree::Node;

/// The largest file in a patch, since both sides are held in memory.
pub const MAX_FILE: u64 = 64 << 20;
/// Beyond these a file is written as a binary one.
const MAX_TEXT: usize = 16 << 20;
const MAX_LINES: usize = 1_000_000;
/// The most bytes that one review reads. Hard links and holes let a worker make terabytes at no
/// cost.
pub const MAX_TOTAL: u64 = 1 << 30;
/// Once the search for the shortest diff has taken this long, a longer one is written.
pub const SEARCH_PER_FILE: Duration = Duration::from_secs(2);
pub const SEARCH_TOTAL: Duration = Duration::from_secs(20);
pub const CONTEXT: usize = 3;

/// What the patches of one review have used up.
#[derive(Default)]
pub(super) struct Budget {
    pub(super) bytes: Cell<u64>,
    pub(super) search: Cell<Duration>,
}

#[derive(Debug, Default)]
pub struct FilePatch {
    pub text: Vec<u8>,
    pub insertions: u64,
    pub deletions: u64,
    pub is_binary: bool,
    /// Why the change cannot be in a patch for `git apply`. The text may still show it.
    pub omitted: Option<Omission>,
}

#[derive(Debug, Clone, Copy)]
pub struct Omission {
    pub reason: &'static str,
    /// Whether the patch is incomplete without it. Git never tracks empty directories, special
    /// files or `.git`, so no reader of a patch expects those.
    pub loses_content: bool,
}

pub struct Side {
    pub(super) mode: u32,
    pub(super) bytes: Vec<u8>,
}

pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

pub fn operations(old: &[&[u8]], new: &[&[u8]], allowed: Duration) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        old,
        new,
        Some(Instant::now() + allowed),
    )
}

/// At least the number of lines that were removed or added, found in bounded time.
pub fn line_changes(before: &[u8], after: &[u8]) -> usize {
    let operations = operations(&lines(before), &lines(after), SEARCH_PER_FILE);
    let changed = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
    changed.map(|operation| operation.old_range().len() + operation.new_range().len()).sum()
}

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.len() > MAX_TEXT
        || bytes.contains(&0)
        || (bytes.len() > MAX_LINES && bytes.lines().count() > MAX_LINES)
}

/// Says why `git apply` would refuse this path, which would make it refuse the whole patch.
pub fn refusal(change: &Change) -> Option<&'static str> {
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let is_link = [change.old_node(), change.new.as_ref()]
        .iter()
        .any(|node| matches!(node, Some(Node::Link(_))));
    let mode = is_link.then_some(component::Mode::Symlink);
    let mut names =
        change.path.as_bytes().split(|byte| b"/\\".contains(byte)).filter(|name| !name.is_empty());
    names
        .any(|name| component(name.as_bstr(), mode, options).is_err())
        .then_some("git takes no patch for this path")
}

/// A path in a header, in C quotes if it holds anything that could pass for something else.
pub fn quoted(prefix: &str, path: &RelPath) -> String {
    let is_plain = |text: &&str| {
        !text.contains(|c| text::misleads(c) || c == '"' || c == '\\') && !text.ends_with(' ')
    };
    if let Some(text) = path.as_bytes().to_str().ok().filter(is_plain) {
        return format!("{prefix}{text}");
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", *byte as char),
        b' '..=b'~' => (*byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", path.as_bytes().iter().map(escape).collect::<String>())
}

/// A whole file in git's binary format: deflated, then base 85 in lines that start with a length.
pub fn literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    writeln!(out, "literal {}", bytes.len())?;
    for line in encoder.finish()?.chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|place| DIGITS[(value / 85u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
