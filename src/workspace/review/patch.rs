//! One change as git would write it.

use std::cell::Cell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gix::bstr::ByteSlice;
use gix::validate::path::component;
use similar::{Algorithm, DiffOp, DiffTag};

use super::compare::TOO_DEEP;
use super::{Change, Review};
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Node};

/// Each side of a patch is held in memory.
const MAX_FILE: u64 = 64 << 20;
/// Beyond these a file is written as a binary one.
const MAX_TEXT: usize = 16 << 20;
const MAX_LINES: usize = 1_000_000;
/// Hard links and holes let a worker make terabytes of files at no cost.
const MAX_TOTAL: u64 = 1 << 30;
/// Once the search for the shortest diff has taken this long, a longer one is written.
const SEARCH_PER_FILE: Duration = Duration::from_secs(2);
const SEARCH_TOTAL: Duration = Duration::from_secs(20);
const CONTEXT: usize = 3;

/// What the patches of one review have used up.
#[derive(Default)]
pub(super) struct Budget {
    bytes: Cell<u64>,
    search: Cell<Duration>,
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

struct Side {
    mode: u32,
    bytes: Vec<u8>,
}

impl Review<'_> {
    /// `with_binary` adds the data of a binary file, which only `git apply` can use.
    pub fn patch(&self, change: &Change, with_binary: bool) -> FilePatch {
        let omit = |reason| Omission { reason, loses_content: !change.is_in_git_directory() };
        let mut patch = FilePatch { omitted: refusal(change).map(omit), ..Default::default() };
        if change.hold.as_ref().is_some_and(|hold| hold.reason == TOO_DEEP) {
            return FilePatch { omitted: Some(omit(TOO_DEEP)), ..patch };
        }
        let (old, new) = match self.sides(change) {
            Ok((None, None)) => {
                let omitted =
                    Omission { reason: "a patch cannot hold its kind", loses_content: false };
                return FilePatch { omitted: Some(omitted), ..patch };
            }
            Ok(sides) => sides,
            Err(reason) => return FilePatch { omitted: Some(omit(reason)), ..patch },
        };
        let is_link = |side: &Option<Side>| side.as_ref().map(|side| side.mode == 0o120000);
        let pairs = match is_link(&old).zip(is_link(&new)) {
            Some((was, is)) if was != is => vec![(old, None), (None, new)],
            _ => vec![(old, new)],
        };
        for (old, new) in &pairs {
            if self
                .write(&mut patch, &change.path, old.as_ref(), new.as_ref(), with_binary)
                .is_err()
            {
                patch.omitted = Some(omit("it cannot be encoded"));
            }
        }
        patch
    }

    fn sides(&self, change: &Change) -> Result<(Option<Side>, Option<Side>), &'static str> {
        let side = |node: Option<&Node>, content: &dyn Fn() -> Option<Content>, missing| match node
        {
            Some(Node::Link(target)) => Ok(Some(Side { mode: 0o120000, bytes: target.0.clone() })),
            Some(node @ Node::File { .. }) => {
                let content =
                    (node.size() <= MAX_FILE).then(|| content().ok_or(missing)).transpose()?;
                let content = content
                    .filter(|content| content.len() <= MAX_FILE)
                    .ok_or("it is larger than 64 MiB")?;
                if self.budget.bytes.get() + content.len() > MAX_TOTAL {
                    return Err("the patch already covers 1 GiB");
                }
                self.budget.bytes.update(|used| used + content.len());
                let mode = if node.is_executable() { 0o100755 } else { 0o100644 };
                Ok(Some(Side { mode, bytes: content.bytes().map_err(|_| missing)?.into_owned() }))
            }
            _ => Ok(None),
        };
        let old = || self.baseline.content(&change.path, change.old.as_ref()?);
        let new = || Content::at(&self.baseline.workspace.tree, &change.path).ok();
        Ok((
            side(change.old_node(), &old, "its first version is gone")?,
            side(change.new.as_ref(), &new, "it changed while it was read")?,
        ))
    }

    fn write(
        &self,
        patch: &mut FilePatch,
        path: &RelPath,
        old: Option<&Side>,
        new: Option<&Side>,
        with_binary: bool,
    ) -> io::Result<()> {
        let (before, after) =
            (old.map_or(&[][..], |side| &side.bytes), new.map_or(&[][..], |side| &side.bytes));
        let modes = (old.map(|side| side.mode), new.map(|side| side.mode));
        let same_bytes = old.is_some() && new.is_some() && before == after;
        if same_bytes && modes.0 == modes.1 {
            return Ok(());
        }
        let out = &mut patch.text;
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        writeln!(out, "diff --git {a} {b}")?;
        let mut kept_mode = String::new();
        match modes {
            (Some(old), Some(new)) if old == new => kept_mode = format!(" {old:o}"),
            (Some(old), Some(new)) => writeln!(out, "old mode {old:o}\nnew mode {new:o}")?,
            (Some(old), None) => writeln!(out, "deleted file mode {old:o}")?,
            (None, new) => writeln!(out, "new file mode {:o}", new.unwrap_or_default())?,
        }
        if same_bytes {
            return Ok(());
        }
        let binary = is_binary(before) || is_binary(after);
        let name = |side: Option<&Side>, name| if side.is_some() { name } else { "/dev/null" };
        patch.is_binary |= binary;
        if binary && !with_binary {
            return writeln!(out, "Binary files {} and {} differ", name(old, &a), name(new, &b));
        }
        let digits = if binary { 64 } else { 10 };
        writeln!(
            out,
            "index {:.digits$}..{:.digits$}{kept_mode}",
            self.blob_id(old)?,
            self.blob_id(new)?
        )?;
        if binary {
            writeln!(out, "GIT binary patch")?;
            return [after, before].iter().try_for_each(|bytes| literal(out, bytes));
        }
        if before != after {
            for (mark, name) in [("---", name(old, &a)), ("+++", name(new, &b))] {
                writeln!(out, "{mark} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
            }
        }
        self.hunks(patch, before, after)
    }

    fn blob_id(&self, side: Option<&Side>) -> io::Result<String> {
        let repos = &self.baseline.workspace.manifest.repos;
        let hash = repos.first().map_or(gix::hash::Kind::Sha1, |repo| repo.format.hash());
        let id = side.map_or(Ok(hash.null()), |side| {
            gix::objs::compute_hash(hash, gix::objs::Kind::Blob, &side.bytes)
        });
        id.map(|id| id.to_string()).map_err(|error| io::Error::other(error.to_string()))
    }

    fn hunks(&self, patch: &mut FilePatch, before: &[u8], after: &[u8]) -> io::Result<()> {
        let (old, new) = (lines(before), lines(after));
        let started = Instant::now();
        let allowed = SEARCH_PER_FILE.min(SEARCH_TOTAL.saturating_sub(self.budget.search.get()));
        let operations = operations(&old, &new, allowed);
        self.budget.search.update(|used| used + started.elapsed());
        let out = &mut patch.text;
        for hunk in similar::group_diff_ops(operations, CONTEXT) {
            writeln!(out, "{}", similar::udiff::UnifiedHunkHeader::new(&hunk))?;
            for (tag, from, to) in hunk.iter().map(DiffOp::as_tag_tuple) {
                let marked = match tag {
                    DiffTag::Equal => [(b' ', &old[from]), (b' ', &[][..])],
                    _ => {
                        patch.deletions += from.len() as u64;
                        patch.insertions += to.len() as u64;
                        [(b'-', &old[from]), (b'+', &new[to])]
                    }
                };
                for (mark, line) in marked
                    .iter()
                    .flat_map(|(mark, lines)| lines.iter().map(move |line| (mark, line)))
                {
                    out.push(*mark);
                    out.extend(*line);
                    if !line.ends_with(b"\n") {
                        out.extend(b"\n\\ No newline at end of file\n");
                    }
                }
            }
        }
        Ok(())
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn operations(old: &[&[u8]], new: &[&[u8]], allowed: Duration) -> Vec<DiffOp> {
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

/// One path that `git apply` refuses makes it refuse the whole patch.
fn refusal(change: &Change) -> Option<&'static str> {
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
fn quoted(prefix: &str, path: &RelPath) -> String {
    let is_plain = |text: &&str| {
        !text.contains(|c| crate::text::misleads(c) || c == '"' || c == '\\')
            && !text.ends_with(' ')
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
fn literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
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
