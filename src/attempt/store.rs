//! Where attempts are kept, and how a name finds one.
//!
//! Each attempt has a directory under `attempts/`, and an empty marker whose name says when, where
//! and as what it was made. The marker moves from `live/` to `done/` at settlement, so finding and
//! listing read no record that they do not show.
//!
//! The worker's files lie apart, under `workspaces/` and `homes/`, by the id of the first attempt
//! in a chain of resumes. The newest attempt of the chain owns them. So making the marker is the
//! one step by which a resume takes effect.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use super::resume::{RECIPE, Recipe};
use super::stored::Stored;
use crate::error::{Context, Error, Result};
use crate::workspace::{self, Checkout};
use crate::{dirs, host, text};

pub const LAST: &str = "last";
const LONGEST_NAME: usize = 64;
pub const ATTEMPTS: &str = "attempts";
pub const WORKSPACES: &str = "workspaces";
pub const HOMES: &str = "homes";
pub const LIVE: &str = "live";
pub const DONE: &str = "done";

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
}

/// What a command will do with the attempt that it names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

/// The fields are in the order in which markers sort.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    /// In nanoseconds of Unix time.
    pub created: u128,
    pub id: String,
    pub workspace: String,
    checkout: String,
    name: String,
}

impl Marker {
    pub fn of(evidence: &Evidence) -> Self {
        Self {
            created: evidence.created.as_nanosecond().unsigned_abs(),
            id: evidence.id.clone(),
            workspace: evidence.workspace.clone().unwrap_or_else(|| evidence.id.clone()),
            checkout: checkout_key(evidence.checkout.as_ref()),
            name: evidence.name.clone().unwrap_or_default(),
        }
    }

    fn parse(file: &str) -> Option<Self> {
        let mut parts = file.splitn(4, '.');
        let created = parts.next()?.parse().ok()?;
        let ids = parts.next()?;
        let (id, workspace) = ids.split_once('+').unwrap_or((ids, ids));
        // These become paths that `rm` deletes.
        let is_id = |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let [id, workspace] = [id, workspace].map(|id| is_id(id).then(|| id.to_owned()));
        let mut next = || parts.next().map(str::to_owned);
        Some(Self { created, id: id?, workspace: workspace?, checkout: next()?, name: next()? })
    }

    pub fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn file(&self) -> String {
        let Self { created, id, workspace, checkout, name } = self;
        let workspace = if workspace == id { String::new() } else { format!("+{workspace}") };
        format!("{created}.{id}{workspace}.{checkout}.{name}")
    }
}

fn checkout_key(root: &Path) -> String {
    text::sha256_hex(root.as_os_str().as_encoded_bytes())[..16].to_owned()
}

impl Store {
    pub fn open() -> Result<Self> {
        Ok(Self::at(host::resolve(&dirs::state()?)))
    }

    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn dir_of(&self, id: &str) -> PathBuf {
        self.root.join(ATTEMPTS).join(id)
    }

    /// Records a new attempt, and returns the lock that says its supervisor lives.
    pub fn create(&self, evidence: &Evidence, recipe: &Recipe) -> Result<(Stored, File)> {
        let stored = Stored::new(self.clone(), Marker::of(evidence));
        let _names = evidence.name.as_deref().map(|name| self.reserve(name)).transpose()?;
        dirs::create_private(&stored.dir())?;
        let lock = stored.lock()?;
        stored.keep(RECIPE, recipe)?;
        stored.write_draft(evidence)?;
        self.list_as_live(stored.marker())?;
        Ok((stored, lock))
    }

    pub(super) fn list_as_live(&self, marker: &Marker) -> Result<()> {
        let path = self.root.join(LIVE).join(marker.file());
        if File::create(&path).is_err() {
            [DONE, LIVE].iter().try_for_each(|name| dirs::create_private(&self.root.join(name)))?;
            File::create(&path).context("cannot list the attempt")?;
        }
        Ok(())
    }

    /// The attempts whose apply was interrupted. With `checkout`, only those of that checkout.
    pub fn interrupted_applies(&self, checkout: Option<&Path>) -> Result<Vec<Stored>> {
        if checkout.is_some_and(|checkout| !workspace::has_staging_directory(checkout)) {
            return Ok(Vec::new());
        }
        let (key, mut all) = (checkout.map(checkout_key), self.all()?);
        all.retain(|stored| {
            key.as_ref().is_none_or(|key| *key == stored.marker().checkout)
                && workspace::has_open_journal(&stored.workspace_dir())
                && stored.successor().is_ok_and(|next| next.is_none())
                && (stored.is_live() || !stored.is_locked())
        });
        Ok(all)
    }

    /// A name is free unless a live attempt has it. The lock keeps it so until the marker is made.
    fn reserve(&self, name: &str) -> Result<File> {
        dirs::create_private(&self.root)?;
        let lock = dirs::lock(&self.root)?;
        match self.unsettled()?.iter().find(|other| other.marker().name == name && other.is_live())
        {
            None => Ok(lock),
            Some(other) => Err(Error::new(format!("the name {name} is in use"))
                .because(format!("the live attempt {} has it", other.id()))
                .remedy(format!("choose another, or `immure stop {name}`"))),
        }
    }

    /// Live and unknown attempts, oldest first.
    pub fn unsettled(&self) -> Result<Vec<Stored>> {
        self.list(&[LIVE])
    }

    /// Oldest first.
    pub fn all(&self) -> Result<Vec<Stored>> {
        // In this order, a marker that moves meanwhile is seen twice and never missed.
        self.list(&[LIVE, DONE])
    }

    fn list(&self, places: &[&str]) -> Result<Vec<Stored>> {
        let mut markers = Vec::new();
        for place in places {
            let entries = match fs::read_dir(self.root.join(place)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => {
                    entries.with_context(|| format!("cannot read {}", self.root.display()))?
                }
            };
            markers.extend(
                entries.flatten().filter_map(|entry| Marker::parse(entry.file_name().to_str()?)),
            );
        }
        markers.sort_unstable();
        markers.dedup();
        Ok(markers.into_iter().map(|marker| Stored::new(self.clone(), marker)).collect())
    }

    /// `name` is an attempt's name, a prefix of its id, or `last`.
    pub fn find(&self, name: &str, intent: Intent) -> Result<Stored> {
        if name == LAST {
            return self.last(intent);
        }
        // A whole id or a live name, which is what `exec` is given, needs no look at the past.
        let is_named = |stored: &Stored| {
            !name.is_empty() && (stored.id() == name || stored.marker().name == name)
        };
        if let Some(live) =
            self.unsettled()?.into_iter().rfind(|one| is_named(one) && one.is_live())
        {
            return Ok(live);
        }
        let mut all = self.all()?;
        if let Some(newest) = all.iter().rposition(is_named) {
            return Ok(all.swap_remove(newest));
        }
        all.retain(|stored| !name.is_empty() && stored.id().starts_with(name));
        let listed = "`immure ps --all` lists them";
        match all.len() {
            1 => Ok(all.remove(0)),
            0 => Err(Error::new(format!("there is no attempt {}", text::shell_word(name)))
                .remedy(listed)),
            many => Err(Error::new(format!("{many} attempts start with {name}")).remedy(listed)),
        }
    }

    fn last(&self, intent: Intent) -> Result<Stored> {
        let cwd = std::env::current_dir().context("cannot find the current directory")?;
        let root = Checkout::discover(&cwd)?.root;
        let key = checkout_key(&root);
        let here = |stored: &Stored| stored.marker().checkout == key;
        if intent == Intent::Change {
            let live = self.unsettled()?.into_iter().filter(|one| here(one) && one.is_live());
            let live: Vec<_> = live.map(|one| one.label().to_owned()).collect();
            if live.len() > 1 {
                return Err(Error::new("`last` could mean more than one attempt")
                    .because(format!("{} attempts of this checkout are live", live.len()))
                    .remedy(format!("name one: {}", live[..live.len().min(8)].join(", "))));
            }
        }
        self.all()?.into_iter().rfind(|one| here(one) && one.exists()).ok_or_else(|| {
            Error::new(format!("there is no attempt of {}", root.display()))
                .remedy("start one with `immure run`, or name one from `immure ps --all`")
        })
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if plain
        && name.len() <= LONGEST_NAME
        && name != LAST
        && name.starts_with(char::is_alphanumeric)
    {
        return Ok(());
    }
    Err(Error::new(format!("{} cannot name an attempt", text::shell_word(name))).remedy(format!(
        "use up to {LONGEST_NAME} letters, digits, dots, dashes and underscores, \
         starting with a letter or a digit, and not `{LAST}`"
    )))
}
