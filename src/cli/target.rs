//! The argument that names an attempt.

use crate::base::{Context, ErrorKind, Result};
use crate::host::Checkout;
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
