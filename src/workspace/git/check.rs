//! Checks a worker's commits before any object of theirs reaches the checkout.
//!
//! Git never sees the worker's git directory. Its object files are linked into one scratch
//! repository, where a confined git packs the new commits. A second one, which has only that pack
//! and the checkout's objects, hashes and checks all of it. Only the pack that the second writes
//! reaches the checkout.

use std::collections::{BTreeSet, HashSet};
use std::io;

use gix::bstr::ByteSlice;
use gix::objs::Exists;
use rustix::fs::AtFlags;
use serde::Serialize;

use super::scratch::Scratch;
use super::taken::Taken;
use super::{filters, install, objects};
use crate::base::{Error, ErrorKind, Result, ResultExt, text};
use crate::workspace::confined::Confined;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::open::Workspace;
use crate::workspace::path::RelPath;
use crate::workspace::review::ChangeSet;
use crate::workspace::review::{Change, HeldBack, HoldBackRules};
use crate::workspace::tree::{Content, Dir, Node};

pub(super) const MAX_PACK: &str = "--max-input-size=2147483648";
const MAX_HASHED: u64 = 256 << 20;

impl Workspace {
    /// Splits the worker's changes into those that the commit `tip` has, and the others.
    pub(super) fn split_by_commit<'a>(
        &self,
        review: &'a ChangeSet,
        checked: &Checked,
        tip: &str,
    ) -> Result<(Vec<&'a Change>, Vec<&'a Change>)> {
        let files = objects::files_of(&checked.store, tip)
            .ok_or_else(|| Error::new("cannot read the worker's last commit"))?;
        Ok(review.changes().partition(|change| self.is_committed(&files, &checked.store, change)))
    }

    /// Checks all that the worker's `tips` reach and the checkout lacks.
    pub(super) fn check<'a>(
        &self,
        repo: &RepoRecord,
        worker_tips: Vec<String>,
        confined: &'a dyn Confined,
    ) -> Result<Checked<'a>> {
        let own = objects::open(repo)
            .ok_or_else(|| Error::new("cannot open the checkout's git objects"))?;
        let exists =
            |id: &&String| gix::ObjectId::from_hex(id.as_bytes()).is_ok_and(|id| own.exists(&id));
        let known: String = repo
            .tips
            .iter()
            .chain(&repo.head)
            .filter(exists)
            .map(|id| format!("^{id}\n"))
            .collect();
        let range = |tips: &[String]| format!("{}\n{known}", tips.join("\n"));
        let scratch = self
            .receive(repo, &range(&worker_tips), confined)
            .context("the worker's commits were refused")?;
        let (mut replayed, mut tips) = (BTreeSet::new(), worker_tips.clone());
        if repo.stand_in.is_some() {
            replayed = super::missing_from_checkout(&scratch.dir, repo)
                .context("cannot read the commits")?;
        }
        if let Some((stand_in, head)) = repo.stand_in.as_ref().zip(repo.head.as_ref()) {
            tips = tips
                .iter()
                .map(|tip| replant(&scratch, tip, stand_in, head))
                .collect::<Result<_>>()?;
        }
        let range = range(&tips);
        let store = gix::odb::at(scratch.path.join("objects"), repo.format.hash())
            .context("cannot read the commits")?;
        let written = written_by(&scratch, &range, &["-m"])?;
        let is_new = |file: &&Written| file.is_file && !own.exists(&file.id);
        let new_files = written.iter().filter(is_new).map(|file| &file.path).collect();
        let (mut held, mut lfs) = (BTreeSet::new(), BTreeSet::new());
        for tip in tips.iter().collect::<BTreeSet<_>>() {
            let files = match objects::files_of(&store, tip) {
                Some(files) => Some(files),
                None => objects::files_of(
                    &store,
                    &scratch.id(&["rev-parse", "--verify", &format!("{tip}^{{commit}}")], b"")?,
                ),
            };
            let files = files.ok_or_else(|| Error::new("cannot read the worker's last commit"))?;
            filters::refuse_unfiltered(&scratch, repo, self, tip, &new_files)?;
            let found = self.inspect(&written, &store, &files);
            held.extend(found.0);
            lfs.extend(found.1);
        }
        Ok(Checked {
            scratch,
            store,
            range,
            worker_tips,
            tips,
            replayed,
            held: held.into_iter().collect(),
            lfs,
        })
    }

    /// Makes a scratch repository that holds the objects of `range`, each hashed and checked.
    fn receive<'a>(
        &self,
        repo: &RepoRecord,
        range: &str,
        confined: &'a dyn Confined,
    ) -> Result<Scratch<'a>> {
        let scratch = || Scratch::new(&self.dir, repo, repo.format.with_ref_files(), confined);
        let (sender, receiver) = (scratch()?, scratch()?);
        self.lend_objects(&sender.dir).context("cannot read the worker's objects")?;
        let sent = sender.pack(range, &[])?;
        let receive = || -> io::Result<()> {
            let pack = sent.list()?.into_iter().find(|entry| entry.name.ends_with(b".pack"));
            let name = pack.ok_or(io::ErrorKind::NotFound)?.name;
            Ok(rustix::fs::renameat(&sent, name, &receiver.dir, "objects/pack/pack-worker.pack")?)
        };
        receive().context("git wrote no pack")?;
        receiver
            .git(&["index-pack", "--strict", MAX_PACK, "objects/pack/pack-worker.pack"], b"")?;
        receiver.git(
            &["rev-list", "--objects", "--quiet", "--missing=allow-any", "--stdin"],
            range.as_bytes(),
        )?;
        Ok(receiver)
    }

    /// Hard-links the worker's object files into `scratch`. It takes no alternates, and no FIFO to
    /// stall git.
    fn lend_objects(&self, scratch: &Dir) -> io::Result<()> {
        let Some(from) = self.tree.descend(&RelPath::default().join(".git").join("objects"))?
        else {
            return Ok(());
        };
        let is_hex = |name: &[u8]| name.iter().all(u8::is_ascii_hexdigit);
        let is_object =
            |name: &[u8]| is_hex(name) || name.ends_with(b".pack") || name.ends_with(b".idx");
        for folder in from
            .list()?
            .iter()
            .filter(|entry| entry.name == b"pack" || (entry.name.len() == 2 && is_hex(&entry.name)))
        {
            let Some(from) = from.try_child(&folder.name)? else { continue };
            let to = scratch.child(b"objects")?.make(&folder.name)?;
            for entry in
                from.list()?.iter().filter(|entry| entry.kind.is_file() && is_object(&entry.name))
            {
                // Opening it gives back the right to read it.
                from.file(&entry.name)?;
                rustix::fs::linkat(&from, &entry.name, &to, &entry.name, AtFlags::empty())?;
            }
        }
        Ok(())
    }

    /// The held-back paths that the commits touch, and the Git LFS objects that they name.
    pub(super) fn inspect(
        &self,
        written: &[Written],
        store: &gix::odb::Handle,
        at_tip: &gix::index::State,
    ) -> (Vec<HeldBack>, BTreeSet<String>) {
        let rules = HoldBackRules::new(self);
        let (mut held, mut lfs) = (BTreeSet::new(), BTreeSet::new());
        let mut others = BTreeSet::new();
        for Written { path, id, is_link, .. } in written {
            let (path, small) = (path.clone(), objects::blob(store, id, 4096));
            lfs.extend(small.as_deref().and_then(objects::lfs_id).map(str::to_owned));
            let target = is_link.then(|| small.as_deref().unwrap_or(b"/"));
            let as_link = || rules.link(&path, target?).map(str::to_owned);
            if let Some(reason) = rules.by_path(&path).map(|hold| hold.reason).or_else(as_link) {
                held.insert(HeldBack { path, reason, can_be_named: false });
            } else {
                others.insert(path);
            }
        }
        // Any of the commits can be checked out, so their paths count together.
        let touched = others.iter().chain(held.iter().map(|held| &held.path));
        let present: HashSet<&[u8]> = touched.flat_map(RelPath::lineage).collect();
        let exists = |path: &RelPath| {
            present.contains(path.as_bytes())
                || at_tip.entry_by_path(path.as_bytes().into()).is_some()
                || at_tip.prefixed_entries([path.as_bytes(), b"/"].concat().as_bstr()).is_some()
        };
        let bare = others.iter().filter_map(|path| {
            let reason = HoldBackRules::bare_repository(path, exists)?.into();
            Some(HeldBack { path: path.clone(), reason, can_be_named: false })
        });
        held.extend(bare.collect::<Vec<_>>());
        (held.into_iter().collect(), lfs)
    }

    fn is_committed(
        &self,
        files: &gix::index::State,
        store: &gix::odb::Handle,
        change: &Change,
    ) -> bool {
        let entry = files.entry_by_path(change.path.as_bytes().into());
        let (Some(entry), Some(node)) = (entry, change.new.as_ref().filter(|node| !node.is_dir()))
        else {
            return entry.is_none() && change.new.as_ref().is_none_or(Node::is_dir);
        };
        let content = match node {
            Node::Link(target) => Ok(Content::Bytes(target.0.clone())),
            _ => Content::at(&self.tree, &change.path),
        };
        let Some(content) = content.ok().filter(|content| content.len() <= MAX_HASHED) else {
            return false;
        };
        let is_blob = |bytes: &[u8]| {
            let pointer = objects::blob(store, &entry.id, 4096).unwrap_or_default();
            gix::objs::compute_hash(entry.id.kind(), gix::objs::Kind::Blob, bytes)
                .is_ok_and(|id| id == entry.id)
                || objects::lfs_id(&pointer).is_some_and(|id| id == text::sha256_hex(bytes))
        };
        node.is_executable() == (entry.mode == gix::index::entry::Mode::FILE_EXECUTABLE)
            && content.bytes().is_ok_and(|bytes| is_blob(&bytes))
    }
}

/// New commits that have passed every check, in a scratch repository.
pub(super) struct Checked<'a> {
    pub scratch: Scratch<'a>,
    pub store: gix::odb::Handle,
    /// The new commits, as input for git.
    pub range: String,
    worker_tips: Vec<String>,
    /// What each of the worker's tips is in the checkout. They differ if the commits were replayed.
    pub tips: Vec<String>,
    replayed: BTreeSet<gix::ObjectId>,
    pub held: Vec<HeldBack>,
    lfs: BTreeSet<String>,
}

impl Checked<'_> {
    /// Adds the objects to the checkout's repository, and to what counts as `taken`.
    pub fn install(
        &self,
        workspace: &Workspace,
        repo: &RepoRecord,
        taken: &mut Taken,
    ) -> Result<()> {
        let pack = self.scratch.pack(&self.range, &[])?;
        install::objects(repo, &pack, &workspace.tree, &self.lfs)
            .context("cannot add the commits to the checkout")?;
        let commits = commits(&self.scratch, &self.range)?.into_iter().map(|commit| commit.id);
        taken.tips.extend(commits.chain(self.worker_tips.clone()).chain(self.tips.clone()));
        taken.replayed.extend(self.replayed.iter().map(ToString::to_string));
        Ok(())
    }
}

/// One version of a path that a commit writes. The id of a deletion is null.
pub(super) struct Written {
    pub path: RelPath,
    id: gix::ObjectId,
    is_file: bool,
    is_link: bool,
}

/// What the commits of `range` write. `merges` are git's flags for how to compare a merge.
pub(super) fn written_by(checked: &Scratch, range: &str, merges: &[&str]) -> Result<Vec<Written>> {
    let args: Vec<_> = "log --stdin --format= --raw -z --root --no-renames --no-abbrev"
        .split(' ')
        .chain(merges.iter().copied())
        .collect();
    let listed = checked.git(&args, range.as_bytes())?;
    let (mut fields, mut written) = (listed.split_str("\0"), Vec::new());
    while let Some(header) = fields.find(|field| field.trim_ascii_start().starts_with(b":")) {
        let Some(path) = fields.next().and_then(RelPath::parse) else { continue };
        // A mode for each parent and for the commit, then an id for each, then the status.
        let words = Vec::from_iter(header.fields());
        let ([.., mode], [.., id, _]) = words.split_at(words.len() / 2) else { continue };
        let Ok(id) = gix::ObjectId::from_hex(id) else { continue };
        let is_file = mode.starts_with(b"100") && !id.is_empty_blob();
        written.push(Written { path, id, is_file, is_link: *mode == b"120000" });
    }
    Ok(written)
}

/// Makes the commits again on the checkout's own `head`, where the worker had only `stand_in`.
/// Each is replayed as a list of changed files, so the hidden ones stay as they are.
pub(super) fn replant(checked: &Scratch, tip: &str, stand_in: &str, head: &str) -> Result<String> {
    if checked.try_git(&["merge-base", "--is-ancestor", stand_in, tip], b"")?.status != 0 {
        return Err(ErrorKind::WrongState
            .error("the worker's commits do not build on the one that it was given")
            .remedy("take its files with `immure apply`"));
    }
    let branch = "scratch";
    checked.git(&["update-ref", "HEAD", &format!("{tip}^{{commit}}")], b"")?;
    let export = [
        "fast-export",
        "--no-data",
        "--reencode=no",
        "--reference-excluded-parents",
        branch,
        &format!("^{stand_in}"),
    ];
    // The ids have one length, so this is harmless even inside a counted message.
    let stream = ["from", "merge"].iter().fold(checked.git(&export, b"")?, |stream, verb| {
        stream.replace(format!("{verb} {stand_in}\n"), format!("{verb} {head}\n"))
    });
    checked.git(&["fast-import", "--quiet", "--force"], &stream)?;
    checked.id(&["rev-parse", "--verify", branch], b"")
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
}

pub(super) fn commits(checked: &Scratch, range: &str) -> Result<Vec<Commit>> {
    let listed = checked.git(
        &["log", "--stdin", "--reverse", "-z", "--format=%H%n%an <%ae>%n%s"],
        range.as_bytes(),
    )?;
    let commit = |record: &[u8]| {
        let mut lines = record.splitn_str(3, "\n").map(text::escape_bytes);
        Some(Commit { id: lines.next()?, author: lines.next()?, subject: lines.next()? })
    };
    Ok(listed.split_str("\0").filter_map(commit).collect())
}
