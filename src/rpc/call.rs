//! What a method is given beside its parameters.

use std::rc::Rc;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::message::Note;
use super::state::{Owned, State};
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::store::{AttemptDir, Intent};
use crate::workspace::Progress;

#[derive(Clone)]
pub struct Call {
    pub state: Rc<State>,
    pub id: Option<Value>,
    pub cancel: CancellationToken,
}

/// The parameters of a method that takes only a sandbox.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// An attempt's id, a prefix of it, or its name.
    pub sandbox: String,
}

impl Call {
    /// Finds an attempt, whichever process supervises it.
    pub fn find(&self, sandbox: &str) -> Result<AttemptDir> {
        match self.state.owned.borrow().get(sandbox) {
            Some(owned) => Ok(owned.attempt.clone()),
            None => self.state.store.find(sandbox, Intent::Change),
        }
    }

    pub fn owned(&self, attempt: &AttemptDir) -> Option<Rc<Owned>> {
        self.state.owned.borrow().get(attempt.id()).cloned()
    }

    /// Sends each line to the client as a warning about this request.
    pub fn warnings(&self) -> Progress {
        self.notes(true)
    }

    /// Tells the client of each slow step of this request.
    pub fn progress(&self) -> Progress {
        self.notes(false)
    }

    fn notes(&self, warning: bool) -> Progress {
        let (outbox, id) = (self.state.outbox.clone(), self.id.clone());
        Arc::new(move |text| outbox.send(Note { request: id.clone(), text, warning }.line()))
    }

    /// Finds an attempt, and works on it off the event loop.
    pub async fn blocking<T: Send + 'static>(
        &self,
        sandbox: &str,
        work: impl FnOnce(&AttemptDir) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.find(sandbox)?;
        blocking(move || work(&attempt)).await
    }
}

/// Runs `work` off the event loop, which no request may hold up.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a thread of immure's failed")?
}

pub fn cancelled() -> Error {
    ErrorKind::Interrupted.error("the request was cancelled")
}
