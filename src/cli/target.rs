//! The argument that names an attempt.

use crate::base::{Context, ErrorKind, Result};
use crate::host::Checkout;
use crate::record::Evidence;
use crate::store::{AttemptDir, Intent, LAST, Store};

// With `defer`, a doc comment on shared arguments would replace the help of their commands.
#[derive(clap::Args)]
pub struct Named {
    /// A name, a prefix of an id, or `last`: the newest attempt of this checkout
    #[arg(value_name = "ATTEMPT", default_value = LAST)]
    pub(super) attempt: String,
}

impl Named {
    pub(super) fn find(&self, intent: Intent) -> Result<AttemptDir> {
        Store::open(&Context::of_process())?.find(&self.attempt, intent)
    }
}

#[derive(clap::Args)]
pub struct Several {
    /// Names, prefixes of ids, or `last`: the newest attempt of this checkout
    #[arg(value_name = "ATTEMPT", default_value = LAST)]
    attempts: Vec<String>,
    /// In place of names: every attempt that has all of these labels
    #[arg(long, value_name = "KEY[=VALUE]", conflicts_with = "attempts")]
    label: Vec<String>,
}

impl Several {
    /// Finds each attempt once. An unknown name is reported, and gives the status that is returned
    /// too, unless it is the only name.
    pub(super) fn find(&self, intent: Intent) -> Result<(Vec<AttemptDir>, u8)> {
        let (store, mut found, mut status) =
            (Store::open(&Context::of_process())?, Vec::<AttemptDir>::new(), 0);
        if !self.label.is_empty() {
            return Ok((store.labelled(&self.label)?, 0));
        }
        for name in &self.attempts {
            match store.find(name, intent) {
                Ok(attempt) if found.iter().any(|other| other.id() == attempt.id()) => {}
                Ok(attempt) => found.push(attempt),
                Err(error) if self.attempts.len() == 1 => return Err(error),
                Err(error) => status = super::output::fail(error),
            }
        }
        Ok((found, status))
    }

    /// Prints the evidence as JSON: an object for one name, and an array for several.
    pub(super) fn print(&self, all: &[Evidence]) -> Result<()> {
        match self.attempts.len() {
            1 if self.label.is_empty() => all.iter().try_for_each(super::output::json),
            _ => super::output::json(&all),
        }
    }
}

pub fn current_dir() -> Result<std::path::PathBuf> {
    Context::of_process().cwd().map(Into::into)
}

/// The attempt that is named, which must be running.
pub fn live(named: &Named) -> Result<AttemptDir> {
    let attempt = named.find(Intent::Change)?;
    if !attempt.is_live() {
        let label = attempt.label();
        return Err(ErrorKind::WrongState
            .error(format!("the attempt {label} is not running"))
            .because("its grants ended with it")
            .remedy(format!("`immure receipts {label}` shows what it did")));
    }
    Ok(attempt)
}

pub fn checkout() -> Result<Checkout> {
    Checkout::discover(&current_dir()?, &Context::of_process())
}
