//! One attempt's directory.
//!
//! Its supervisor holds an exclusive lock on the directory, which the kernel drops however the
//! supervisor dies. A record that is not settled, with the lock free, is `unknown`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::CWD;
use serde::de::DeserializeOwned;

use super::execs;
use super::root::{DONE, HOMES, LIVE, Marker, ROOTS, Store, WORKSPACES};
use crate::base::dirs::{self, StagedFile};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::record::evidence::VERSION;
use crate::record::{Evidence, State};
use crate::sandbox::AttemptPaths;
use crate::workspace::{self, Workspace};

pub const EVIDENCE: &str = "evidence.json";
pub const RELAY: &str = "relay";
/// Each kind of the worker's files, and where release 0.1 kept it in the attempt's own directory.
const PARTS: [(&str, &str); 3] = [(WORKSPACES, "workspace"), (HOMES, "home"), (ROOTS, "root")];
/// How the name of a workspace or a home ends once its removal has begun.
pub const REMOVED: &str = "removed";

#[derive(Debug, Clone)]
pub struct AttemptDir {
    store: Store,
    marker: Marker,
}

/// Proof that an attempt is settled. It holds the lock that keeps other commands from changing it.
pub struct Settled {
    _lock: File,
}

impl AttemptDir {
    pub(super) fn new(store: Store, marker: Marker) -> Self {
        Self { store, marker }
    }

    pub fn marker(&self) -> &Marker {
        &self.marker
    }

    pub fn id(&self) -> &str {
        &self.marker.id
    }

    pub fn created(&self) -> Timestamp {
        let nanoseconds = self.marker.created.try_into().unwrap_or_default();
        Timestamp::from_nanosecond(nanoseconds).unwrap_or_default()
    }

    /// What to call it in a message: its name, or else its id.
    pub fn label(&self) -> &str {
        self.marker.name().unwrap_or(self.id())
    }

    pub fn dir(&self) -> PathBuf {
        self.store.dir_of(self.id())
    }

    pub fn paths(&self) -> AttemptPaths {
        let [workspace, home, root] = self.files();
        AttemptPaths { id: self.id().into(), dir: self.dir(), workspace, home, root }
    }

    pub fn relay_dir(&self) -> PathBuf {
        self.dir().join(RELAY)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn workspace_dir(&self) -> PathBuf {
        self.part(PARTS[0])
    }

    pub fn home_dir(&self) -> PathBuf {
        self.part(PARTS[1])
    }

    pub fn root_dir(&self) -> PathBuf {
        self.part(PARTS[2])
    }

    fn part(&self, (kind, old_name): (&str, &str)) -> PathBuf {
        let old = Some(self.dir().join(old_name)).filter(|old| old.exists());
        old.unwrap_or_else(|| self.store.root().join(kind).join(&self.marker.workspace))
    }

    /// Moves the files that release 0.1 stored to where a successor finds them. Each rename leaves
    /// a layout that [`Self::part`] reads.
    pub(super) fn migrate(&self, _: &Settled) -> Result<()> {
        for (kind, old_name) in PARTS {
            let (old, parent) = (self.dir().join(old_name), self.store.root().join(kind));
            if old.exists() {
                dirs::create_private(&parent)?;
                fs::rename(&old, parent.join(&self.marker.workspace))
                    .with_context(|| format!("cannot move {}", old.display()))?;
            }
        }
        Ok(())
    }

    /// Whether the attempt is still there, and was removed neither by immure nor by hand.
    pub fn exists(&self) -> bool {
        self.dir().exists()
            || (self.is_listed_in(LIVE) || self.is_listed_in(DONE))
                && self.files().iter().any(|part| part.exists())
    }

    /// The bytes that it takes on disk, with the worker's files if it owns them.
    pub fn disk_usage(&self) -> u64 {
        let owns_files = self.successor().is_ok_and(|next| next.is_none());
        let [tree, home, root] =
            PARTS.map(|(kind, _)| self.store.root().join(kind).join(&self.marker.workspace));
        let files = if owns_files {
            workspace::own_disk_usage(&tree)
                + workspace::disk_usage(&home)
                + workspace::disk_usage(&root)
        } else {
            0
        };
        files + workspace::disk_usage(&self.dir())
    }

    /// The id of the attempt that resumed this one, and so owns its files.
    ///
    /// A successor stays listed as live until it has recorded itself in this attempt's evidence.
    pub fn successor(&self) -> Result<Option<String>> {
        let follows = |other: &AttemptDir| {
            other.marker.workspace == self.marker.workspace && other.marker > self.marker
        };
        let among = |all: Vec<AttemptDir>| all.into_iter().find(follows).map(|next| next.marker.id);
        let live = among(self.store.unsettled()?);
        match self.evidence() {
            Ok(evidence) => Ok(evidence.resumed_by.or(live)),
            Err(_) => self.store.all().map(among),
        }
    }

    /// Opens the workspace. `None` if the attempt changed nothing. Refuses an attempt that was
    /// resumed.
    pub fn workspace(&self) -> Result<Option<Workspace>> {
        self.refuse_if_resumed()?;
        // Read first: a worker that had started by then had its whole copy.
        let evidence = self.evidence();
        if let Err(error) = &evidence
            && error.kind() == ErrorKind::NewerVersion
        {
            return Err(error.clone());
        }
        let dir = self.workspace_dir();
        if let Some(workspace) = Workspace::open(&dir, self.store.context())? {
            return Ok(Some(workspace));
        }
        let evidence = evidence?;
        if evidence.started.is_some() && dir.exists() {
            return Err(Workspace::without_manifest(&dir));
        }
        // And again, since it may have settled and been removed meanwhile.
        match self.evidence()?.changes.filter(|changes| !changes.is_empty()) {
            None => Ok(None),
            Some(_) => Err(ErrorKind::NotFound
                .error(format!("the workspace of the attempt {} was removed", self.label()))
                .remedy(format!("remove the rest with `immure rm {}`", self.id()))),
        }
    }

    pub fn refuse_if_resumed(&self) -> Result<()> {
        self.successor()?.map_or(Ok(()), |next| {
            Err(ErrorKind::WrongState
                .error(format!("the attempt {} was resumed", self.id()))
                .because(format!("its workspace now belongs to the attempt {next}"))
                .remedy(format!("name {next} instead")))
        })
    }

    /// Opens the workspace as it was at a checkpoint.
    pub fn workspace_at(&self, checkpoint: u32) -> Result<Workspace> {
        self.refuse_if_resumed()?;
        Workspace::open_at(&self.workspace_dir(), Some(checkpoint), self.store.context())?
            .ok_or_else(|| {
                ErrorKind::NotFound
                    .error(format!("the attempt {} has no checkpoint {checkpoint}", self.label()))
                    .remedy(format!("`immure checkpoints {}` lists them", self.label()))
            })
    }

    /// Removes the workspace of an attempt that has no process left, and gives the pool what the
    /// worker did not touch.
    pub fn recycle(&self, workspace: Workspace) -> Result<()> {
        let doomed = rename_for_removal(&self.workspace_dir());
        workspace.recycle(&self.store.pool(), &doomed);
        workspace::remove_tree(&doomed)
    }

    /// What to tell the user about this attempt's interrupted apply.
    pub fn interrupted_note(&self) -> String {
        let id = self.id();
        format!(
            "an apply of {} was interrupted; `immure apply {id}` finishes it, \
             and `immure apply {id} --undo` takes it back",
            self.label()
        )
    }

    fn is_listed_in(&self, place: &str) -> bool {
        self.store.root().join(place).join(self.marker.file()).exists()
    }

    /// Whether a supervisor holds it.
    pub fn is_live(&self) -> bool {
        self.is_listed_in(LIVE) && self.is_locked()
    }

    /// Whether a supervisor, or a command that changes it, holds it.
    pub(super) fn is_locked(&self) -> bool {
        let held = |dir: File| matches!(dir.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
        File::open(self.dir()).is_ok_and(held)
    }

    pub fn lock(&self) -> Result<File> {
        // The worker's files outlast a record that was deleted by hand.
        dirs::lock(&self.dir()).or_else(|error| match self.exists() {
            true => dirs::create_private(&self.dir()).and_then(|()| dirs::lock(&self.dir())),
            false => Err(error.with_kind(ErrorKind::NotFound)),
        })
    }

    pub fn evidence(&self) -> Result<Evidence> {
        // The log is removed only once the record has its commands.
        let logged = execs::read(&self.dir());
        let evidence =
            self.read(|evidence: &mut Evidence| (evidence.version, &mut evidence.state))?;
        Ok(Evidence { execs: logged.unwrap_or(evidence.execs), ..evidence })
    }

    /// Reads the evidence as `T`, which may be a part of it; `head` finds its version and state.
    pub fn read<T: DeserializeOwned>(
        &self,
        head: impl Fn(&mut T) -> (u32, &mut State),
    ) -> Result<T> {
        let read = || -> Result<T> {
            let damaged = |cause: String| {
                let id = self.id();
                ErrorKind::Damaged.error("its record is damaged").because(cause).remedy(format!(
                    "`immure diff {id}` and `immure apply {id}` still take its work, \
                     and `immure rm --force {id}` removes it"
                ))
            };
            let bytes = match fs::read(self.dir().join(EVIDENCE)) {
                Err(_) if !self.exists() => return Err(ErrorKind::NotFound.error("it was removed")),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(damaged(format!("{EVIDENCE} is missing")));
                }
                read => read.context("cannot open its record")?,
            };
            let mut record = serde_json::from_slice::<T>(&bytes);
            let version = match &mut record {
                Ok(record) => Some(u64::from(head(record).0)),
                Err(_) => serde_json::from_slice::<serde_json::Value>(&bytes)
                    .ok()
                    .and_then(|any| any["version"].as_u64()),
            };
            if let Some(newer) = version.filter(|version| *version > VERSION.into()) {
                return Err(ErrorKind::NewerVersion
                    .error(format!("its record has version {newer}"))
                    .remedy("upgrade immure"));
            }
            record.map_err(|cause| damaged(cause.to_string()))
        };
        let read = || read().with_context(|| format!("cannot read the attempt {}", self.label()));
        let mut record = read()?;
        if *head(&mut record).1 != State::Settled && !self.is_live() {
            // It may have settled between the read and the look at the lock.
            record = read()?;
            let (_, state) = head(&mut record);
            if *state != State::Settled {
                *state = State::Unknown;
            }
        }
        Ok(record)
    }

    /// Refuses unless the attempt is settled, and waits for any other command that changes it.
    pub fn settled(&self) -> Result<Settled> {
        let label = self.label();
        let refusal = ErrorKind::WrongState.error(format!("the attempt {label} is not settled"));
        let state = match self.evidence() {
            Ok(evidence) => evidence.state,
            // A marker moves only after a scan has found no process.
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            Err(_) if self.is_listed_in(DONE) => State::Settled,
            Err(_) if self.is_live() => State::Running,
            Err(_) => State::Unknown,
        };
        match state {
            State::Settled => self.lock().map(|_lock| Settled { _lock }),
            State::Unknown => Err(refusal
                .because("its supervisor is gone, and no scan has found it empty")
                .remedy(format!("run `immure reconcile {label}`"))),
            _ => Err(refusal
                .because("it is still running")
                .remedy(format!("`immure wait {label}`, or `immure stop {label}`; `apply --live` takes its work as it is now"))),
        }
    }

    /// Writes a record that will be replaced soon.
    pub fn write_draft(&self, evidence: &Evidence) -> Result<()> {
        let (path, bytes) = (self.dir().join(EVIDENCE), encode(evidence)?);
        StagedFile::write(CWD, &path, 0o600, |mut file| io::Write::write_all(&mut file, &bytes))
            .and_then(StagedFile::commit_lazily)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(&self, evidence: &Evidence) -> Result<()> {
        dirs::replace_file(&self.dir().join(EVIDENCE), &encode(evidence)?, 0o600)
    }

    /// The attempt that this one resumes, if it is still there.
    pub(super) fn predecessor(&self) -> Result<Option<AttemptDir>> {
        if self.marker.workspace == self.marker.id {
            return Ok(None);
        }
        let precedes = |other: &AttemptDir| {
            other.marker.workspace == self.marker.workspace && other.marker < self.marker
        };
        Ok(self.store.all()?.into_iter().rfind(precedes))
    }

    /// Says in the predecessor's evidence that this attempt owns the files now.
    pub fn record_succession(&self) -> Result<()> {
        let Some(earlier) = self.predecessor()? else { return Ok(()) };
        match earlier.evidence() {
            Ok(evidence) if evidence.resumed_by.is_none() => earlier.write(&Evidence {
                resumed_by: Some(self.id().into()),
                size: None,
                ..evidence
            }),
            // Without evidence, `successor` looks through all attempts.
            _ => Ok(()),
        }
    }

    pub fn list_as_settled(&self) -> Result<()> {
        if !self.is_listed_in(LIVE) {
            return Ok(());
        }
        self.record_succession()?;
        let marker = |place| self.store.root().join(place).join(self.marker.file());
        match fs::rename(marker(LIVE), marker(DONE)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).context("cannot list the attempt as settled")
            }
            _ => Ok(()),
        }
    }

    /// Removes the files that a supervisor was writing when it died.
    pub fn remove_drafts(&self) {
        let files = fs::read_dir(self.dir()).into_iter().flatten().flatten();
        for draft in files.filter(|file| file.file_name().as_encoded_bytes().ends_with(b".new")) {
            let _ = fs::remove_file(draft.path());
        }
    }

    /// Removes the attempt, and those of the worker's `files` that go with it. The files lose their
    /// names first and the listing goes next, so that `gc` finishes what a crash leaves.
    pub fn erase(&self, files: &[PathBuf]) -> Result<()> {
        let _ = fs::remove_file(self.dir().join(SOCKET));
        let doomed: Vec<_> = files.iter().map(|dir| rename_for_removal(dir)).collect();
        for place in [LIVE, DONE] {
            let _ = fs::remove_file(self.store.root().join(place).join(self.marker.file()));
        }
        doomed.iter().chain([&self.dir()]).try_for_each(|dir| workspace::remove_tree(dir))
    }

    /// The workspace, the home and the root layer.
    pub fn files(&self) -> [PathBuf; 3] {
        PARTS.map(|part| self.part(part))
    }
}

/// Removes a workspace or a home so that no reader takes a half-removed one for whole.
pub fn discard(dir: &Path) -> Result<()> {
    workspace::remove_tree(&rename_for_removal(dir))
}

/// Renames `dir` for its removal, and returns its path. A full disk may refuse even that.
fn rename_for_removal(dir: &Path) -> PathBuf {
    let doomed = dir.with_extension(format!("{}.{REMOVED}", dirs::random_hex(2)));
    if fs::rename(dir, &doomed).is_ok() { doomed } else { dir.into() }
}

fn encode(evidence: &Evidence) -> Result<Vec<u8>> {
    serde_json::to_vec(evidence).context("cannot encode the evidence")
}

pub const SOCKET: &str = "control";
impl Store {
    /// Live and unknown attempts, oldest first.
    pub fn unsettled(&self) -> Result<Vec<AttemptDir>> {
        self.list(&[LIVE])
    }

    /// Every attempt, oldest first.
    pub fn all(&self) -> Result<Vec<AttemptDir>> {
        // In this order, a marker that moves meanwhile is seen twice and never missed.
        self.list(&[LIVE, DONE])
    }

    fn list(&self, places: &[&str]) -> Result<Vec<AttemptDir>> {
        let markers = self.markers(places)?.into_iter();
        Ok(markers.map(|marker| AttemptDir::new(self.clone(), marker)).collect())
    }
}
