//! A confined worker and an unconfined control, which run the same probes.

use super::attempt::Attempt;
use super::finding::Finding;
use super::probe::Probe;
use super::stage::Stage;
use super::worker::Worker;
use crate::base::Result;

/// The usual fixture: a confined worker, and an unconfined one as its control.
pub struct Pair<'a> {
    pub stage: &'a Stage,
    pub attempt: Attempt<'a>,
    pub control: Worker,
}

impl<'a> Pair<'a> {
    pub(super) fn start(stage: &'a Stage, options: &[&str]) -> Result<Self> {
        Ok(Self {
            stage,
            attempt: Attempt::start(stage, options)?,
            control: Worker::unconfined(stage)?,
        })
    }

    pub(super) fn denies(&mut self, probe: Probe) -> Result<Finding> {
        self.attempt.denies(&mut self.control, probe)
    }
}
