//! A repository's refs, read as data from a git directory that may be hostile.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use gix::bstr::ByteSlice;

use crate::workspace::path::RelPath;
use crate::workspace::tree::Dir;

const MAX_PACKED: u64 = 256 << 20;
const MAX_LOOSE: u64 = 4096;
const MAX_NESTING: usize = 32;

#[derive(Debug, Clone)]
enum Target {
    Id(String),
    Ref(RelPath),
}

#[derive(Debug, Default)]
pub struct Refs {
    refs: BTreeMap<RelPath, Target>,
}

impl Refs {
    /// Reads HEAD from `own` and the other refs from `common`. The two differ in a linked worktree.
    pub fn read(own: &Dir, common: &Dir) -> io::Result<Self> {
        let mut refs = Self::parse(&common.read(b"packed-refs", MAX_PACKED)?.unwrap_or_default());
        let top = RelPath::default();
        if let Some(dir) = common.try_child(b"refs")? {
            refs.read_loose(&dir, &top.join("refs"), MAX_NESTING)?;
        }
        refs.read_one(own, top.join("HEAD"))?;
        Ok(refs)
    }

    /// Parses lines of an id and a name.
    pub fn parse(list: &[u8]) -> Self {
        let entry = |line: &[u8]| {
            let (id, name) = line.split_once_str(" ")?;
            Some((ref_name(name)?, target(id)?))
        };
        Self { refs: list.lines().filter_map(entry).collect() }
    }

    /// Sets HEAD from `text`, which is as in that file.
    pub fn set_head(&mut self, text: &[u8]) {
        self.refs.extend(target(text).map(|target| (RelPath::default().join("HEAD"), target)));
    }

    /// HEAD alone, on the same branch but at `commit`.
    pub fn only_head(&self, commit: Option<String>) -> Self {
        let head = RelPath::default().join("HEAD");
        let branch = match self.refs.get(&head) {
            Some(Target::Ref(branch)) => branch.clone(),
            _ => RelPath::default().join("refs").join("heads").join("main"),
        };
        let tip = commit.map(|commit| (branch.clone(), Target::Id(commit)));
        Self { refs: tip.into_iter().chain([(head, Target::Ref(branch))]).collect() }
    }

    fn read_loose(&mut self, dir: &Dir, path: &RelPath, levels: usize) -> io::Result<()> {
        for entry in dir.list()? {
            let Some(name) = ref_name(path.join(&entry.name).as_bytes()) else { continue };
            if !entry.kind.is_dir() {
                self.read_one(dir, name)?;
            } else if let (Some(child), 1..) = (dir.try_child(&entry.name)?, levels) {
                self.read_loose(&child, &name, levels - 1)?;
            }
        }
        Ok(())
    }

    fn read_one(&mut self, dir: &Dir, name: RelPath) -> io::Result<()> {
        // Like git, go on past a file that is no ref, so that it does not hide the others.
        let mut text = Vec::new();
        if let Some((file, _)) = dir.file(name.name())? {
            file.take(MAX_LOOSE).read_to_end(&mut text)?;
        }
        if let Some(target) = target(&text) {
            self.refs.insert(name, target);
        }
        Ok(())
    }

    /// The commit that HEAD is on.
    pub fn head(&self) -> Option<String> {
        let mut name = &b"HEAD"[..];
        for _ in 0..5 {
            match self.refs.get(name) {
                Some(Target::Id(id)) => return Some(id.clone()),
                Some(Target::Ref(next)) => name = next.as_bytes(),
                None => break,
            }
        }
        None
    }

    /// The branch that HEAD is on.
    pub fn current_branch(&self) -> Option<&RelPath> {
        if let Some(Target::Ref(branch)) = self.refs.get(&b"HEAD"[..]) {
            Some(branch)
        } else {
            None
        }
    }

    /// The refs below `prefix`, by the rest of their names, with their objects.
    pub fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a [u8], &'a str)> {
        self.refs
            .keys()
            .filter_map(move |name| Some((name.below(prefix.as_bytes())?, self.id_of(name)?)))
    }

    pub fn insert(&mut self, name: RelPath, id: &str) {
        self.refs.insert(name, Target::Id(id.into()));
    }

    pub fn tips(&self) -> BTreeSet<String> {
        let ids = self.refs.values().filter_map(|target| match target {
            Target::Id(id) => Some(id),
            Target::Ref(_) => None,
        });
        ids.cloned().collect()
    }

    /// The commit that `name` points at directly.
    pub fn id_of(&self, name: &RelPath) -> Option<&str> {
        if let Some(Target::Id(id)) = self.refs.get(name) { Some(id) } else { None }
    }

    /// A ref that git would not let stand beside `name`.
    pub fn clash(&self, name: &RelPath) -> Option<&RelPath> {
        self.refs.keys().find(|other| other.is_within(name) || name.is_within(other))
    }

    /// Writes them into a new git directory, packed, since a file for each is slow.
    pub fn write(&self, git: &Dir) -> io::Result<()> {
        let mut packed = Vec::new();
        for (name, target) in &self.refs {
            let line = match target {
                Target::Id(id) if name.as_bytes() != b"HEAD" => {
                    packed.extend([id.as_bytes(), b" ", name.as_bytes(), b"\n"].concat());
                    continue;
                }
                Target::Id(id) => [id.as_bytes(), b"\n"].concat(),
                Target::Ref(other) => [b"ref: ", other.as_bytes(), b"\n"].concat(),
            };
            git.make_all(&name.parent())?.write(name.name(), &line)?;
        }
        if !packed.is_empty() {
            git.write(b"packed-refs", &packed)?;
        }
        Ok(())
    }
}

fn ref_name(name: &[u8]) -> Option<RelPath> {
    let valid = gix::validate::reference::name(name.into()).is_ok();
    RelPath::parse(name).filter(|_| valid && name.starts_with(b"refs/"))
}

fn target(text: &[u8]) -> Option<Target> {
    match text.trim_ascii().strip_prefix(b"ref:") {
        Some(name) => ref_name(name.trim_ascii()).map(Target::Ref),
        None => object_id(text).map(Target::Id),
    }
}

pub(super) fn object_id(text: &[u8]) -> Option<String> {
    gix::ObjectId::from_hex(text.trim_ascii()).ok().map(|id| id.to_string())
}
