//! Creates attempts, and finds one by its name or id.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use super::attempt::AttemptDir;
use super::policy::{POLICY, ResolvedPolicy};
use super::root::{DONE, LIVE, Marker, Store};
use crate::base::dirs::checkout_key;
use crate::base::{ErrorKind, Result, ResultExt, dirs, text};
use crate::host::Checkout;
use crate::record::Evidence;
use crate::workspace;

pub const LAST: &str = "last";
const MAX_NAME: usize = 64;
const MAX_LABELS: usize = 64;
const MAX_LABEL: usize = 1024;

/// What a command will do with the attempt that it names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

/// Splits `A@N` into the attempt's name and the checkpoint's number.
pub fn split_checkpoint(word: &str) -> (&str, Option<u32>) {
    let parts =
        word.rsplit_once('@').and_then(|(name, number)| Some((name, Some(number.parse().ok()?))));
    parts.unwrap_or((word, None))
}

pub fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if plain && name.len() <= MAX_NAME && name != LAST && name.starts_with(char::is_alphanumeric) {
        return Ok(());
    }
    Err(ErrorKind::InvalidInput
        .error(format!("{} cannot name an attempt", text::shell_word(name)))
        .remedy(format!(
            "use up to {MAX_NAME} letters, digits, dots, dashes and underscores, \
         starting with a letter or a digit, and not `{LAST}`"
        )))
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    let is_plain = |(key, value): (&String, &String)| {
        !key.is_empty() && !key.contains('=') && key.len() + value.len() <= MAX_LABEL
    };
    if labels.len() <= MAX_LABELS && labels.iter().all(is_plain) {
        return Ok(());
    }
    Err(ErrorKind::InvalidInput.error("the labels are not valid").remedy(format!(
        "give up to {MAX_LABELS}, each with a key that has no `=`, and of up to {MAX_LABEL} bytes"
    )))
}

/// Matches the attempts that have a label: `KEY` with any value, or `KEY=VALUE`.
pub fn has_labels(labels: &BTreeMap<String, String>, selectors: &[String]) -> bool {
    selectors.iter().all(|selector| match selector.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|found| found == value),
        None => labels.contains_key(selector),
    })
}

impl Store {
    /// The attempts that match every one of the `selectors`, oldest first.
    pub fn labelled(&self, selectors: &[String]) -> Result<Vec<AttemptDir>> {
        let mut all = self.all()?;
        all.retain(|one| one.evidence().is_ok_and(|found| has_labels(&found.labels, selectors)));
        Ok(all)
    }

    /// Records a new attempt, and returns the lock that says its supervisor lives.
    pub fn create(
        &self,
        evidence: &Evidence,
        resolved: &ResolvedPolicy,
    ) -> Result<(AttemptDir, File)> {
        let attempt = AttemptDir::new(self.clone(), Marker::of(evidence));
        let _names = evidence.name.as_deref().map(|name| self.reserve(name)).transpose()?;
        dirs::create_private(&attempt.dir())?;
        let lock = attempt.lock()?;
        crate::sandbox::files::write_json(&attempt.dir(), POLICY, resolved)?;
        attempt.write_draft(evidence)?;
        self.list_as_live(attempt.marker())?;
        Ok((attempt, lock))
    }

    pub(super) fn list_as_live(&self, marker: &Marker) -> Result<()> {
        let path = self.root().join(LIVE).join(marker.file());
        if File::create(&path).is_err() {
            [DONE, LIVE]
                .iter()
                .try_for_each(|name| dirs::create_private(&self.root().join(name)))?;
            File::create(&path).context("cannot list the attempt")?;
        }
        Ok(())
    }

    /// The attempts whose apply was interrupted. With `checkout`, only those of that checkout.
    pub fn interrupted_applies(&self, checkout: Option<&Path>) -> Result<Vec<AttemptDir>> {
        if checkout.is_some_and(|checkout| !workspace::has_staging_directory(checkout)) {
            return Ok(Vec::new());
        }
        let (key, mut all) = (checkout.map(checkout_key), self.all()?);
        all.retain(|attempt| {
            key.as_ref().is_none_or(|key| *key == attempt.marker().checkout)
                && workspace::has_open_journal(&attempt.workspace_dir())
                && attempt.successor().is_ok_and(|next| next.is_none())
                && (attempt.is_live() || !attempt.is_locked())
        });
        Ok(all)
    }

    /// Refuses a name that a live attempt has. The returned lock keeps it free until the marker is
    /// made.
    fn reserve(&self, name: &str) -> Result<File> {
        dirs::create_private(self.root())?;
        let lock = dirs::lock(self.root())?;
        match self.unsettled()?.iter().find(|other| other.marker().name == name && other.is_live())
        {
            None => Ok(lock),
            Some(other) => Err(ErrorKind::Conflict
                .error(format!("the name {name} is in use"))
                .because(format!("the live attempt {} has it", other.id()))
                .remedy(format!("choose another, or `immure stop {name}`"))),
        }
    }

    /// Finds the attempt that `name` or `name@N` stands for, with the checkpoint's number.
    pub fn find_at(&self, name: &str, intent: Intent) -> Result<(AttemptDir, Option<u32>)> {
        let (name, checkpoint) = split_checkpoint(name);
        Ok((self.find(name, intent)?, checkpoint))
    }

    /// Finds an attempt by its name, a prefix of its id, or `last`.
    pub fn find(&self, name: &str, intent: Intent) -> Result<AttemptDir> {
        if name == LAST {
            return self.last(intent);
        }
        // A whole id or a live name, which is what `exec` is given, needs no look at the past.
        let is_named = |attempt: &AttemptDir| {
            !name.is_empty() && (attempt.id() == name || attempt.marker().name == name)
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
        all.retain(|attempt| !name.is_empty() && attempt.id().starts_with(name));
        let listed = "`immure ps --all` lists them";
        match all.len() {
            1 => Ok(all.remove(0)),
            0 => Err(ErrorKind::NotFound
                .error(format!("there is no attempt {}", text::shell_word(name)))
                .remedy(listed)),
            many => Err(ErrorKind::InvalidInput
                .error(format!("{many} attempts start with {name}"))
                .remedy(listed)),
        }
    }

    fn last(&self, intent: Intent) -> Result<AttemptDir> {
        let root = Checkout::near(self.context().cwd()?, self.context())?.root;
        let key = checkout_key(&root);
        let here = |attempt: &AttemptDir| attempt.marker().checkout == key;
        if intent == Intent::Change {
            let live = self.unsettled()?.into_iter().filter(|one| here(one) && one.is_live());
            let live: Vec<_> = live.map(|one| one.label().to_owned()).collect();
            if live.len() > 1 {
                return Err(ErrorKind::InvalidInput
                    .error("`last` could mean more than one attempt")
                    .because(format!("{} attempts of this checkout are live", live.len()))
                    .remedy(format!("name one: {}", live[..live.len().min(8)].join(", "))));
            }
        }
        self.all()?.into_iter().rfind(|one| here(one) && one.exists()).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("there is no attempt of {}", root.display()))
                .remedy("start one with `immure run`, or name one from `immure ps --all`")
        })
    }
}
