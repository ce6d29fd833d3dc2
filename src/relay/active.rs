//! What the host holds for a grant and never writes down: its secrets, program and connections.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::authority::CancelReason;
use super::config::Variables;
use crate::policy::GrantSpec;
use crate::policy::grant::Url;

/// What one kind of grant keeps on the host while it is given.
pub trait Resources: Any + Send + Sync {
    /// Called when the grant is cancelled.
    fn close(&self) {}

    /// The origins at whose real URLs the worker reaches the grant.
    fn origins(&self) -> Vec<Url> {
        Vec::new()
    }

    /// Whether requests to `origin` come to this grant even if a tunnel leads there too.
    fn overrides_tunnels(&self, _origin: &Url) -> bool {
        false
    }
}

impl Resources for () {}

pub struct ActiveGrant {
    pub spec: GrantSpec,
    pub resources: Arc<dyn Resources>,
    /// The grant that it extends, and whose resources it shares.
    pub parent: Option<Arc<ActiveGrant>>,
    /// The environment variables of the command that gave it, for `grant --again`.
    pub variables: Variables,
    cause: OnceLock<CancelReason>,
    cancelled: CancellationToken,
}

impl ActiveGrant {
    pub fn new(spec: GrantSpec, resources: Box<dyn Resources>, variables: Variables) -> Self {
        Self {
            spec,
            resources: resources.into(),
            parent: None,
            variables,

            cause: OnceLock::new(),
            cancelled: CancellationToken::new(),
        }
    }

    /// A further grant with the resources of this one.
    pub fn extended(self: &Arc<Self>, spec: GrantSpec) -> Self {
        let parent = Some(self.parent.as_ref().unwrap_or(self).clone());
        Self {
            resources: self.resources.clone(),
            parent,
            ..Self::new(spec, Box::new(()), self.variables.clone())
        }
    }

    /// Whether it is the grant `id`, or extends it.
    pub fn belongs_to(&self, id: &str) -> bool {
        self.id() == id || self.parent.as_ref().is_some_and(|parent| parent.id() == id)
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
        if self.parent.is_none() {
            self.resources.close();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    pub async fn until_cancelled(&self) -> CancelReason {
        self.cancelled.cancelled().await;
        self.cause.get().copied().unwrap_or(CancelReason::AttemptEnded)
    }
}
