//! The switch that refuses every new run, above all other settings.

use std::io;
use std::path::PathBuf;

use super::root::Store;
use crate::base::{ErrorKind, Result, ResultExt, dirs};

const VARIABLE: &str = "IMMURE_LOCKDOWN";

fn switch(store: &Store) -> PathBuf {
    store.root().join("lockdown")
}

pub fn set(store: &Store, on: bool) -> Result<()> {
    if on {
        dirs::create_private(store.root())?;
        // Empty, so that it can be made on a full disk.
        return std::fs::File::create(switch(store)).map(drop).context("cannot turn lockdown on");
    }
    match std::fs::remove_file(switch(store)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.context("cannot turn lockdown off"),
    }
}

pub fn refuse_if_on(store: &Store) -> Result<()> {
    let refusal = ErrorKind::Denied.error("lockdown is on, so nothing may run");
    if store.context().non_empty(VARIABLE).is_some_and(|value| value != "0") {
        return Err(refusal
            .because(format!("{VARIABLE} is set"))
            .remedy(format!("unset {VARIABLE}")));
    }
    match switch(store).symlink_metadata() {
        Ok(_) => {
            Err(refusal.because("`immure lockdown on` was run").remedy("run `immure lockdown off`"))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(ErrorKind::InvalidInput
            .error(format!("cannot use {}", store.root().display()))
            .because(error)
            .remedy("set IMMURE_HOME to a directory of your own")),
    }
}
