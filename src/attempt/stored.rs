//! One attempt's directory.
//!
//! Its supervisor holds an exclusive lock on the directory, which the kernel drops however the
//! supervisor dies. A record that is not settled, with the lock free, is `unknown`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::fs::{CWD, RenameFlags};
use serde::de::DeserializeOwned;

use super::evidence::{self, Evidence, State};
use super::store::{Marker, Store};
use crate::error::{Context, Error, Result};
use crate::workspace::Workspace;
use crate::{dirs, workspace};

pub const EVIDENCE: &str = "evidence.json";
pub const PLAN: &str = "plan.json";
pub const SPEC: &str = "spec.json";
pub const WORKSPACE: &str = "workspace";
pub const HOME: &str = "home";
pub const SCRATCH: &str = "scratch";
pub const RELAY: &str = "relay";

#[derive(Debug, Clone)]
pub struct Stored {
    store: Store,
    marker: Marker,
}

/// Proof that an attempt is settled, and the sole right to change what it left.
pub struct Settled {
    pub evidence: Evidence,
    _lock: File,
}

impl workspace::Settlement for Settled {}

impl Stored {
    pub(super) fn new(store: Store, marker: Marker) -> Self {
        Self { store, marker }
    }

    pub(super) fn marker(&self) -> &Marker {
        &self.marker
    }

    pub fn id(&self) -> &str {
        &self.marker.id
    }

    /// What to call it in a message: its name, or else its id.
    pub fn label(&self) -> &str {
        self.marker.name().unwrap_or(self.id())
    }

    pub fn dir(&self) -> PathBuf {
        self.store.dir_of(self.id())
    }

    pub fn relay_dir(&self) -> PathBuf {
        self.dir().join(RELAY)
    }

    pub fn workspace_dir(&self) -> PathBuf {
        self.dir().join(WORKSPACE)
    }

    /// `None` for an attempt that changed nothing, and so kept none. Refuses a resumed one.
    pub fn workspace(&self) -> Result<Option<Workspace>> {
        let workspace = Workspace::open(&self.workspace_dir())?;
        if workspace.is_none()
            && let Some(next) = self.evidence()?.resumed_by
        {
            return Err(Error::new(format!("the attempt {} was resumed", self.id()))
                .because(format!("its workspace now belongs to the attempt {next}"))
                .remedy(format!("name {next} instead")));
        }
        Ok(workspace)
    }

    /// Whether a supervisor holds it.
    pub fn is_live(&self) -> bool {
        let held = |dir: File| matches!(dir.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
        self.store.root().join("live").join(self.marker.file()).exists()
            && File::open(self.dir()).is_ok_and(held)
    }

    pub(super) fn lock(&self) -> Result<File> {
        dirs::lock(&self.dir())
    }

    pub fn evidence(&self) -> Result<Evidence> {
        self.read(|evidence: &mut Evidence| (evidence.version, &mut evidence.state))
    }

    /// Reads the evidence as `T`, which may be a part of it; `head` finds its version and state.
    pub fn read<T: DeserializeOwned>(
        &self,
        head: impl Fn(&mut T) -> (u32, &mut State),
    ) -> Result<T> {
        let read = || -> Result<T> {
            let bytes = fs::read(self.dir().join(EVIDENCE)).context("cannot open its record")?;
            let mut record = serde_json::from_slice::<T>(&bytes);
            let version = match &mut record {
                Ok(record) => Some(u64::from(head(record).0)),
                Err(_) => serde_json::from_slice::<serde_json::Value>(&bytes)
                    .ok()
                    .and_then(|any| any["version"].as_u64()),
            };
            if let Some(newer) = version.filter(|version| *version > evidence::VERSION.into()) {
                return Err(
                    Error::new(format!("its record has version {newer}")).remedy("upgrade immure")
                );
            }
            record.map_err(|cause| {
                let remedy = format!("remove it with `immure rm --force {}`", self.id());
                Error::new("its record is damaged").because(cause).remedy(remedy)
            })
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
        let refusal = Error::new(format!("the attempt {label} is not settled"));
        match self.evidence()?.state {
            State::Settled => {
                self.lock().and_then(|_lock| Ok(Settled { evidence: self.evidence()?, _lock }))
            }
            State::Unknown => Err(refusal
                .because("its supervisor is gone, and no scan has found it empty")
                .remedy(format!("run `immure reconcile {label}`"))),
            _ => Err(refusal
                .because("it is still running")
                .remedy(format!("`immure wait {label}`, or `immure stop {label}`"))),
        }
    }

    /// Writes a file that goes with the record, once.
    pub(super) fn keep(&self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value).with_context(|| format!("cannot encode {name}"))?;
        fs::write(self.dir().join(name), bytes).with_context(|| format!("cannot write {name}"))
    }

    /// Writes a record that will be replaced soon. Renaming over a file makes ext4 start writing
    /// it out, which costs a millisecond; an exchange does not.
    pub(super) fn write_draft(&self, evidence: &Evidence) -> Result<()> {
        let (draft, path) = (self.dir().join("evidence.new"), self.dir().join(EVIDENCE));
        let replace =
            || match rustix::fs::renameat_with(CWD, &draft, CWD, &path, RenameFlags::EXCHANGE) {
                Ok(()) => fs::remove_file(&draft),
                Err(_) => fs::rename(&draft, &path),
            };
        (fs::write(&draft, encode(evidence)?).and_then(|()| replace()))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn write(&self, evidence: &Evidence) -> Result<()> {
        dirs::replace_file(&self.dir().join(EVIDENCE), &encode(evidence)?, 0o600)?;
        self.list_if_settled(evidence)
    }

    pub(super) fn list_if_settled(&self, evidence: &Evidence) -> Result<()> {
        let marker = |place| self.store.root().join(place).join(self.marker.file());
        match (evidence.state == State::Settled).then(|| fs::rename(marker("live"), marker("done")))
        {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                Err(error).context("cannot list the attempt as settled")
            }
            _ => Ok(()),
        }
    }

    /// Removes the files that a supervisor was writing when it died.
    pub(super) fn remove_drafts(&self) {
        let files = fs::read_dir(self.dir()).into_iter().flatten().flatten();
        for draft in files.filter(|file| file.file_name().as_encoded_bytes().ends_with(b".new")) {
            let _ = fs::remove_file(draft.path());
        }
    }

    /// Removes all of it, the listing before the files, so that `gc` finishes what a crash leaves.
    pub(super) fn erase(&self) -> Result<()> {
        let _ = fs::remove_file(self.dir().join(super::control::SOCKET));
        for place in ["live", "done"] {
            let _ = fs::remove_file(self.store.root().join(place).join(self.marker.file()));
        }
        workspace::remove_tree(&self.dir())
    }
}

fn encode(evidence: &Evidence) -> Result<Vec<u8>> {
    serde_json::to_vec(evidence).context("cannot encode the evidence")
}
