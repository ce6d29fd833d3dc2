//! What the host holds for a grant and never writes down: its secrets, program and connections.

use std::any::Any;
use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use super::authority::CancelReason;
use super::config::Variables;
use crate::policy::GrantSpec;

/// What one kind of grant keeps on the host while it is given.
pub trait Resources: Any + Send + Sync {
    /// Called when the grant is cancelled.
    fn close(&self) {}
}

impl Resources for () {}

pub struct ActiveGrant {
    pub spec: GrantSpec,
    resources: Box<dyn Resources>,
    /// The environment variables of the command that gave it, for `grant --again`.
    pub variables: Variables,
    cause: OnceLock<CancelReason>,
    cancelled: CancellationToken,
}

impl ActiveGrant {
    pub fn new(spec: GrantSpec, resources: Box<dyn Resources>, variables: Variables) -> Self {
        Self {
            spec,
            resources,
            variables,
            cause: OnceLock::new(),
            cancelled: CancellationToken::new(),
        }
    }

    /// The grant's resources, if they are of type `T`.
    pub fn resources<T: Resources>(&self) -> Option<&T> {
        (&*self.resources as &dyn Any).downcast_ref()
    }

    pub fn id(&self) -> &str {
        &self.spec.id
    }

    /// Tells every operation under this grant to end, and drops its idle connections.
    pub fn cut(&self, cause: CancelReason) {
        let _ = self.cause.set(cause);
        self.cancelled.cancel();
        self.resources.close();
    }

    pub async fn until_cancelled(&self) -> CancelReason {
        self.cancelled.cancelled().await;
        self.cause.get().copied().unwrap_or(CancelReason::AttemptEnded)
    }
}
