//! Where attempts are kept, and how a name finds one.
//!
//! Each attempt has a directory under `attempts/`, and an empty marker whose name says when, where
//! and as what it was made. The marker moves from `live/` to `done/` at settlement, so finding and
//! listing read no record that they do not show.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use super::stored::Stored;
use crate::error::{Context, Error, Result};
use crate::workspace::Checkout;
use crate::{dirs, host, text};

pub const LAST: &str = "last";
const LONGEST_NAME: usize = 64;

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
    created: u128,
    pub id: String,
    checkout: String,
    name: String,
}

impl Marker {
    pub fn of(evidence: &Evidence) -> Self {
        Self {
            created: evidence.created.as_nanosecond().unsigned_abs(),
            id: evidence.id.clone(),
            checkout: checkout_key(evidence.checkout.as_ref()),
            name: evidence.name.clone().unwrap_or_default(),
        }
    }

    fn parse(file: &str) -> Option<Self> {
        let mut parts = file.splitn(4, '.');
        let created = parts.next()?.parse().ok()?;
        let mut next = || parts.next().map(str::to_owned);
        Some(Self { created, id: next()?, checkout: next()?, name: next()? })
    }

    pub fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn file(&self) -> String {
        format!("{}.{}.{}.{}", self.created, self.id, self.checkout, self.name)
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
        self.root.join("attempts").join(id)
    }

    /// Records a new attempt, and returns the lock that says its supervisor lives.
    pub fn create(&self, evidence: &Evidence) -> Result<(Stored, File)> {
        let stored = Stored::new(self.clone(), Marker::of(evidence));
        let _names = evidence.name.as_deref().map(|name| self.reserve(name)).transpose()?;
        let create = || {
            dirs::create_private(&stored.dir())?;
            let lock = stored.lock()?;
            stored.write_draft(evidence)?;
            let marker = self.root.join("live").join(stored.marker().file());
            if File::create(&marker).is_err() {
                ["live", "done"]
                    .iter()
                    .try_for_each(|name| dirs::create_private(&self.root.join(name)))?;
                File::create(&marker).context("cannot list the attempt")?;
            }
            Ok(lock)
        };
        let lock = create().inspect_err(|_: &Error| drop(fs::remove_dir_all(stored.dir())))?;
        Ok((stored, lock))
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
        self.list(&["live"])
    }

    /// Oldest first.
    pub fn all(&self) -> Result<Vec<Stored>> {
        // In this order, a marker that moves meanwhile is seen twice and never missed.
        self.list(&["live", "done"])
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
        self.all()?.into_iter().rfind(|one| here(one) && one.dir().exists()).ok_or_else(|| {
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
