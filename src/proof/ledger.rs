//! Runs tables of checks, and keeps their results.

use std::sync::atomic::{AtomicBool, Ordering};

use super::finding::Finding;
use super::gaps;
use super::in_image::InImage;
use super::report::CheckReport;
use crate::base::{Error, Result};
use crate::policy::EngineKind;

/// One check. It runs on a fixture `S`, after the checks above it.
pub struct Check<S> {
    pub id: &'static str,
    pub promise: u8,
    pub claim: &'static str,
    pub run: fn(&mut S) -> Result<Finding>,
}

pub struct Ledger {
    engine: EngineKind,
    in_image: InImage,
    interrupted: &'static AtomicBool,
    pub entries: Vec<CheckReport>,
}

impl Ledger {
    pub fn new(engine: EngineKind, in_image: InImage, interrupted: &'static AtomicBool) -> Self {
        Self { engine, in_image, interrupted, entries: Vec::new() }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub fn run<S>(&mut self, scene: &mut Result<S>, checks: &[Check<S>]) {
        for check in checks {
            self.record(scene, check.id, check.promise, check.claim, check.run);
        }
    }

    /// Stores a result. A check that could not be set up, or could not finish, is unproved.
    pub fn record<S>(
        &mut self,
        scene: &mut Result<S>,
        id: &str,
        promise: u8,
        claim: &str,
        run: impl FnOnce(&mut S) -> Result<Finding>,
    ) {
        if self.is_interrupted() {
            return;
        }
        let found = scene.as_mut().map_err(|error| error.clone()).and_then(run);
        let Finding { verdict, observed } =
            found.unwrap_or_else(|error| Finding::unproved(one_line(&error)));
        let gap = gaps::known(self.engine, &self.in_image, id);
        self.entries.push(CheckReport {
            id: id.to_owned(),
            promise,
            claim: claim.to_owned(),
            observed,
            result: verdict,
            known_gap: gap.map(|gap| gap.reason),
            gap_varies: gap.is_some_and(gaps::Gap::varies),
        });
    }
}

pub fn one_line(error: &Error) -> String {
    error.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ").replace("cause: ", "")
}

/// Writes a table of checks: for each an id, the promise that it holds, a claim and its code.
macro_rules! table {
    ($($id:literal, $promise:literal, $claim:literal => $run:expr;)*) => {
        &[$($crate::proof::ledger::Check { id: $id, promise: $promise, claim: $claim, run: $run }),*]
    };
}
#[allow(clippy::single_component_path_imports)]
pub(super) use table;
