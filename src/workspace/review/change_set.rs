//! The set of changes that `diff`, `apply` and `export` all work from.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Instant;

use similar::{DiffOp, DiffTag};

use super::baseline::Baseline;
use super::between::Outcome;
use super::change::Change;
use super::compare::{self, Compared, TOO_DEEP, UnreviewedPaths};
use super::held::HoldBackRules;
use super::named::NamedPaths;
use super::originals::{ORIGINALS, Originals};
use super::patch::{
    Budget, CONTEXT, FilePatch, MAX_FILE, MAX_TOTAL, Omission, SEARCH_PER_FILE, SEARCH_TOTAL, Side,
    is_binary, lines, literal, operations, quoted, refusal,
};
use crate::base::text::count;
use crate::base::{Result, ResultExt};
use crate::workspace::manifest::{self, Base, KEPT, MAX_KEPT, VERSION};
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Node, Pack};

/// The differences between a baseline and the worker's tree.
pub struct ChangeSet<'a> {
    pub baseline: Baseline<'a>,
    pub all: Vec<Change>,
    named: NamedPaths<'a>,
    pub ignored: u64,
    pub unreviewed: UnreviewedPaths,
    budget: Budget,
    /// The two sides, if they are the trees of two workspaces.
    sides: Option<[Outcome<'a>; 2]>,
}

impl<'a> ChangeSet<'a> {
    pub fn new(baseline: Baseline<'a>, named: &'a [RelPath]) -> Result<Self> {
        let named = NamedPaths::new(named);
        let Compared { changes: mut all, ignored, unreviewed } =
            compare::compare(&baseline, &named)?;
        if !all.is_empty() {
            HoldBackRules::new(baseline.workspace).mark_held(&mut all, &named);
        }
        Ok(Self {
            baseline,
            all,
            named,
            ignored,
            unreviewed,
            budget: Budget::default(),
            sides: None,
        })
    }

    /// What would turn the tree of `old` into that of `new`.
    pub fn between(old: &'a Workspace, new: &'a Workspace, named: &'a [RelPath]) -> Result<Self> {
        let outcome = |workspace| {
            ChangeSet::new(Baseline::at_start(workspace)?, named)
                .map(|set| Outcome::new(set.baseline, set.all))
        };
        let (sides, named) = ([outcome(old)?, outcome(new)?], NamedPaths::new(named));
        Ok(Self {
            baseline: Baseline::at_start(new)?,
            all: sides[0].changes_to(&sides[1]),
            named,
            ignored: 0,
            unreviewed: UnreviewedPaths::default(),
            budget: Budget::default(),
            sides: Some(sides),
        })
    }

    pub fn is_selected(&self, path: &RelPath) -> bool {
        self.named.selects(path)
    }

    /// The changes at or below the named paths, in order.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| !change.implied && self.is_selected(&change.path))
    }
}

impl Workspace {
    /// Compares with the start. With no `paths`, all of the tree. The attempt may be live.
    pub fn review<'a>(&'a self, paths: &'a [RelPath]) -> Result<ChangeSet<'a>> {
        ChangeSet::new(Baseline::at_start(self)?, paths)
    }

    /// Writes the whole patch. Returns a line on each kind of change that is not in it, and
    /// whether it has every change that a patch is expected to carry.
    pub fn write_patch(&self, out: &mut dyn Write) -> Result<(Vec<String>, bool)> {
        let review = self.review(&[])?;
        let mut omitted: BTreeMap<&str, usize> = BTreeMap::new();
        let mut is_complete = true;
        for change in review.changes() {
            let patch = review.patch(change, true);
            match patch.omitted {
                Some(omission) => {
                    *omitted.entry(omission.reason).or_default() += 1;
                    is_complete &= !omission.loses_content;
                }
                None => out.write_all(&patch.text).context("cannot write the patch")?,
            }
        }
        omitted.extend(
            (review.ignored > 0).then_some(("the checkout ignores it", review.ignored as usize)),
        );
        let line = |(reason, paths)| format!("{} left out: {reason}", count(paths, "path"));
        Ok((omitted.into_iter().map(line).collect(), is_complete))
    }
}

impl ChangeSet<'_> {
    /// Writes the patch of one change. `with_binary` adds the data of a binary file, which only
    /// `git apply` can use.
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
        let old = || match &self.sides {
            Some([old, _]) => old.content(&change.path),
            None => self.baseline.content(&change.path, change.old.as_ref()?),
        };
        let new = || match &self.sides {
            Some([_, new]) => new.content(&change.path),
            None => Content::at(&self.baseline.workspace.tree, &change.path).ok(),
        };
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

impl ChangeSet<'_> {
    /// Keeps the first versions that the workspace lacks. This must be a review from the start.
    pub(in crate::workspace) fn keep_originals(&self) -> io::Result<()> {
        let (baseline, home) = (&self.baseline, &self.baseline.workspace.home);
        let mut originals = baseline.originals.clone();
        let pack = Pack::appending(home, KEPT.as_bytes())?;
        for change in &self.all {
            let Some(old) = &change.old else { continue };
            let is_kept = matches!(old.base, Some(Base::Kept(_) | Base::Stored(_)))
                || originals.offsets.contains_key(&change.path);
            if is_kept || !matches!(old.node, Node::File { stamp, .. } if stamp.size <= MAX_KEPT) {
                continue;
            }
            if let Some(content) = baseline.content(&change.path, old) {
                originals.offsets.insert(change.path.clone(), pack.add(&content)?);
            }
        }
        pack.finish()?;
        originals.touched.extend(self.unreviewed.touched.iter().cloned());
        if originals == baseline.originals {
            return Ok(());
        }
        manifest::store(home, ORIGINALS, &Originals { version: VERSION, ..originals }, false)
    }
}
