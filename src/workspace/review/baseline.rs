//! What the worker's tree is compared with, and the bytes of the files in it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::Arc;

use super::originals::Originals;
use crate::base::Result;
use crate::workspace::apply::journal::Journals;
use crate::workspace::contents::Contents;
use crate::workspace::git::Objects;
use crate::workspace::manifest::{Base, KEPT, ManifestEntry};
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::tree::{Content, Dir, Stamp};

pub struct Baseline<'a> {
    pub workspace: &'a Workspace,
    pub entries: Cow<'a, BTreeMap<RelPath, ManifestEntry>>,
    pub originals: Originals,
    checkout: Option<Dir>,
    objects: Vec<Objects>,
    contents: Contents<'a>,
    /// The workspace's own pack under `None`, and that of each apply under its number.
    packs: RefCell<HashMap<Option<u32>, Option<Arc<File>>>>,
}

impl<'a> Baseline<'a> {
    pub fn at_start(workspace: &'a Workspace) -> Result<Self> {
        Ok(Self {
            workspace,
            entries: Cow::Borrowed(&workspace.manifest.entries),
            originals: Originals::load(workspace)?,
            checkout: Dir::open(workspace.checkout()).ok(),
            objects: workspace.manifest.repos.iter().map(|_| Objects::default()).collect(),
            contents: Contents::new(&workspace.home, None),
            packs: RefCell::default(),
        })
    }

    /// The start, moved on by what was applied since. Work that goes on after an apply is then
    /// merged against what the user took, not against what both had before.
    pub fn after_applies(workspace: &'a Workspace) -> Result<Self> {
        let mut baseline = Self::at_start(workspace)?;
        let journals = Journals::of(workspace);
        for number in journals.numbers()? {
            let Some(journal) = journals.load_if_intact(number)? else { continue };
            for (path, entry) in journal.taken {
                match entry {
                    Some(entry) => baseline.entries.to_mut().insert(path, entry),
                    None => baseline.entries.to_mut().remove(&path),
                };
            }
        }
        Ok(baseline)
    }

    pub fn is_start(&self) -> bool {
        matches!(self.entries, Cow::Borrowed(_))
    }

    /// The bytes that the file of `entry` had, if they are still anywhere.
    pub fn content(&self, path: &RelPath, entry: &ManifestEntry) -> Option<Content> {
        let len = entry.node.size();
        let packed =
            |pack, start: &u64| Some(Content::Span { file: self.pack(pack)?, start: *start, len });
        let untouched = || {
            let (file, stat) =
                self.checkout.as_ref()?.parent_of(path).ok()?.file(path.name()).ok()??;
            (entry.original == Some(Stamp::of(&stat))).then(|| Content::whole(file, len))
        };
        let kept_later = || packed(None, self.originals.offsets.get(path)?);
        match &entry.base {
            Some(Base::Kept(start)) => packed(None, start),
            Some(Base::Stored(location)) => {
                self.contents.get(location, len).ok().or_else(untouched)
            }
            Some(Base::Applied(number, start)) => packed(Some(*number), start),
            Some(Base::Blob(repo, id)) => kept_later().or_else(untouched).or_else(|| {
                self.objects.get(*repo)?.file(self.workspace.manifest.repos.get(*repo)?, id, len)
            }),
            None => kept_later().or_else(untouched),
        }
    }

    fn pack(&self, apply: Option<u32>) -> Option<Arc<File>> {
        let open = || match apply {
            Some(number) => Journals::of(self.workspace).pack(number).ok(),
            None => Some(self.workspace.home.file(KEPT.as_bytes()).ok()??.0),
        };
        self.packs.borrow_mut().entry(apply).or_insert_with(|| open().map(Arc::new)).clone()
    }
}
