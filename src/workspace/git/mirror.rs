//! Serves fetches from a mirror of a remote, and checks pushes to that remote.
//!
//! What the worker sends is only ever read by a confined git, on a scratch repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::check::{MAX_PACK, Written, replant, written_by};
use super::refs::Refs;
use super::scratch::{Scratch, make_bare};
use super::{history, objects};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};
use crate::host::mirror::{Advertisement, CheckedUpdate, INCOMING_PACK, RefUpdate, Repository};
use crate::workspace::confined::Confined;
use crate::workspace::manifest::RepoRecord;
use crate::workspace::open::Workspace;
use crate::workspace::rules::Globs;
use crate::workspace::tree::Dir;

/// The repository of a workspace. That is opened for each request, since it is filled after the
/// relay has started.
pub struct WorkerRepository<C> {
    pub dir: PathBuf,
    pub context: Context,
    pub hide: Vec<String>,
    /// Whether the policy lets the worker see the history.
    pub history: bool,
    pub confined: C,
}

/// A workspace's repository, with the objects and the refs of a mirror.
struct View {
    workspace: Workspace,
    repo: RepoRecord,
    refs: Refs,
    hide: Globs,
    withholds_history: bool,
}

impl<C: Confined> WorkerRepository<C> {
    fn open(&self) -> Result<(Workspace, RepoRecord)> {
        let workspace = Workspace::open(&self.dir, &self.context)?
            .ok_or_else(|| Workspace::without_manifest(&self.dir))?;
        let repo = workspace.manifest.repos.first().filter(|repo| repo.path.is_root()).cloned();
        Ok((
            workspace,
            repo.ok_or_else(|| {
                ErrorKind::WrongState.error("the checkout is not a git repository")
            })?,
        ))
    }

    fn view(&self, mirror: &Path) -> Result<View> {
        let ((workspace, mut repo), unreadable) = (self.open()?, "cannot read the mirror");
        let mirror = mirror.canonicalize().context(unreadable)?;
        repo.stores.insert(0, mirror.join("objects").as_path().into());
        repo.common = mirror.as_path().into();
        let refs = Dir::open(&mirror).and_then(|dir| Refs::read(&dir, &dir)).context(unreadable)?;
        Ok(View {
            hide: Globs::parse(&self.hide, workspace.checkout())?,
            workspace,
            repo,
            refs,
            withholds_history: !self.history,
        })
    }

    fn scratch(&self, view: &View, mirror: &Path) -> Result<Scratch<'_>> {
        Scratch::new(mirror, &view.repo, view.repo.format.with_ref_files(), &self.confined)
    }
}

impl<C: Confined + Send> Repository for WorkerRepository<C> {
    fn make_mirror(&self, dir: &Path) -> Result<()> {
        let (_, mut repo) = self.open()?;
        // A partial clone lacks objects that the remote would take it to have.
        let packs = repo
            .stores
            .iter()
            .flat_map(|store| std::fs::read_dir(store.as_path().join("pack")))
            .flatten()
            .flatten();
        if packs
            .map(|pack| pack.path())
            .any(|pack| pack.extension().is_some_and(|end| end == "promisor"))
        {
            repo.stores.clear();
        }
        make_bare(dir, &repo, repo.format.with_ref_files()).context("cannot make the mirror")
    }

    fn advertise(&self, mirror: &Path) -> Result<Advertisement> {
        let view = self.view(mirror)?;
        let object_format = if view.repo.format.sha256 { "sha256" } else { "sha1" };
        Ok(Advertisement {
            object_format,
            refs: if view.has_history() { view.remote_refs() } else { Vec::new() },
        })
    }

    fn upload_pack(&self, mirror: &Path, request: Option<&[u8]>) -> Result<Vec<u8>> {
        let view = self.view(mirror)?;
        if !view.has_history() {
            return Err(ErrorKind::Denied
                .error("the history is withheld from this attempt, so it can push but not fetch"));
        }
        if !view.hide.is_empty() && history::has_hidden_path(&view.repo, &view.hide) != Some(false)
        {
            return Err(ErrorKind::Denied
                .error("the remote's commits may hold a path that is hidden from this attempt"));
        }
        let scratch = self.scratch(&view, mirror)?;
        std::fs::remove_file(scratch.path.join("HEAD"))
            .and_then(|()| view.refs.write(&scratch.dir))
            .context("cannot list the refs")?;
        // A partial clone asks for single objects. Each is the remote's, or one that the worker can read anyway.
        let serve = "-c uploadpack.allowFilter=true -c uploadpack.allowAnySHA1InWant=true upload-pack --stateless-rpc";
        let args =
            serve.split(' ').chain(request.is_none().then_some("--advertise-refs")).chain(["."]);
        scratch.git(&Vec::from_iter(args), request.unwrap_or_default())
    }

    fn check_push(
        &self,
        mirror: &Path,
        quarantine: &Path,
        updates: &[RefUpdate],
    ) -> Result<Vec<CheckedUpdate>> {
        let view = self.view(mirror)?;
        let (scratch, incoming) = (self.scratch(&view, mirror)?, quarantine.join(INCOMING_PACK));
        if incoming.metadata().is_ok_and(|pack| pack.len() > 0) {
            let pack = "objects/pack/pack-worker.pack";
            std::fs::rename(incoming, scratch.path.join(pack)).context("cannot move the pack")?;
            scratch.git(&["index-pack", "--strict", MAX_PACK, pack], b"")?;
        }
        let known: String =
            BTreeSet::from_iter(view.remote_refs().into_iter().map(|(_, id)| format!("^{id}\n")))
                .into_iter()
                .collect();
        let check = |asked: &RefUpdate| {
            let old = view
                .remote_refs()
                .into_iter()
                .find(|(name, _)| *name == asked.name)
                .map(|(_, id)| id);
            let update = RefUpdate { old, ..asked.clone() };
            let mut checked =
                CheckedUpdate { update, is_forced: false, held: Vec::new(), fault: None };
            checked.fault = view
                .check(&scratch, &known, asked, &mut checked)
                .err()
                .map(|error| error.one_line());
            checked
        };
        let checked = Vec::from_iter(updates.iter().map(check));
        let tips = checked
            .iter()
            .filter(|one| one.fault.is_none())
            .filter_map(|one| one.update.new.as_ref());
        let tips: String = tips.map(|id| format!("{id}\n")).collect();
        if !tips.is_empty() {
            scratch.pack(&(tips + &known), &[])?;
            std::fs::rename(scratch.path.join("out"), quarantine.join("pack"))
                .context("cannot move the pack")?;
        }
        Ok(checked)
    }
}

impl View {
    fn has_history(&self) -> bool {
        self.repo.stand_in.is_none() && !self.withholds_history
    }

    fn remote_refs(&self) -> Vec<(String, String)> {
        self.refs
            .below("refs")
            .map(|(name, id)| (format!("refs/{}", name.as_bstr()), id.into()))
            .collect()
    }

    /// Fills in `checked`, from the commits that the `known` tips of the remote do not reach.
    fn check(
        &self,
        scratch: &Scratch,
        known: &str,
        asked: &RefUpdate,
        checked: &mut CheckedUpdate,
    ) -> Result<()> {
        if self.has_history() && asked.old != checked.update.old {
            return Err(Error::new("the remote has changed; fetch first"));
        }
        let Some(mut tip) = asked.new.clone() else { return Ok(()) };
        let mut commit = scratch
            .id(&["rev-parse", "--verify", &format!("{tip}^{{commit}}")], b"")
            .map_err(|_| Error::new("it leads to no commit"))?;
        let is_tag = asked.name.starts_with("refs/tags/");
        if commit != tip && !(is_tag && self.has_history()) {
            return Err(Error::new("only a commit can be pushed there"));
        }
        if let Some((stand_in, head)) = self.repo.stand_in.as_ref().zip(self.repo.head.as_ref()) {
            tip = replant(scratch, &tip, stand_in, head)?;
            commit.clone_from(&tip);
        }
        let range = format!("{tip}\n{known}");
        scratch.git(
            &["rev-list", "--objects", "--quiet", "--missing=allow-any", "--stdin"],
            range.as_bytes(),
        )?;
        if let Some(old) = checked.update.old.as_ref().filter(|old| **old != tip) {
            checked.is_forced = is_tag
                || scratch.try_git(&["merge-base", "--is-ancestor", old, &tip], b"")?.status != 0;
        }
        checked.update.new = Some(tip);
        let written = written_in_push(scratch, &range)?;
        let store = gix::odb::at(scratch.path.join("objects"), self.repo.format.hash())
            .context("cannot read the commits")?;
        let files = objects::files_of(&store, &commit)
            .ok_or_else(|| Error::new("cannot read its last commit"))?;
        let (held, lfs) = self.workspace.inspect(&written, &store, &files);
        if !lfs.is_empty() {
            return Err(Error::new(
                "it adds Git LFS files, which the relay does not carry; your user can take it with `immure apply --branch`",
            ));
        }
        if written.iter().any(|file| self.hide.covers(&file.path)) {
            return Err(Error::new(
                "it would publish a commit with a path that is hidden from this attempt",
            ));
        }
        checked.held = held
            .into_iter()
            .map(|held| (held.path.as_bytes().to_str_lossy().into(), held.reason))
            .collect();
        Ok(())
    }
}

/// What the commits of `range` write. A merge answers for what no parent has and for how it differs
/// from git's own merge, so the remote's work can be merged, and not undone.
fn written_in_push(scratch: &Scratch, range: &str) -> Result<Vec<Written>> {
    let written = |flags: &[&str]| written_by(scratch, range, flags);
    let mut all = written(&["-c"])?;
    if !scratch
        .git(&["rev-list", "--stdin", "--merges", "--max-count=1"], range.as_bytes())?
        .is_empty()
    {
        // Git before 2.36 cannot merge again, and no git does for more than two parents.
        all.extend(
            written(&["--merges", "--max-parents=2", "--remerge-diff"])
                .or_else(|_| written(&["--merges", "-m"]))?,
        );
        all.extend(written(&["--min-parents=3", "-m"])?);
    }
    Ok(all)
}
