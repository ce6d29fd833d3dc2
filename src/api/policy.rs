//! What a harness asks for, in place of the command line's flags.

use std::path::PathBuf;
use std::time::Duration;

use super::grant::{Grant, seconds};
use super::names::Engine;
use crate::base::{ErrorKind, Result, Size, Span};
use crate::policy;

/// What a worker may see, use and reach. An empty policy gives it only its copy of the checkout.
///
/// It takes the place of the flags of `immure run`, so it lies over the user's configuration and
/// the checkout's `immure.toml`, which needs `immure trust` as ever. Relative paths start at the
/// directory of the [`Run`](crate::Run). It is checked by [`Run::start`](crate::Run::start).
///
/// ```
/// use std::time::Duration;
/// use immure::{Grant, Policy};
///
/// let policy = Policy::from_toml("[limits]\ntmp = '1GiB'")?
///     .hide("fixtures/customers/**")
///     .timeout(Duration::from_secs(600))
///     .grant(Grant::tunnel("docs", ["docs.example.com"]));
/// # Ok::<(), immure::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Policy {
    inner: policy::Policy,
    grants: Vec<Grant>,
    timeout: Option<Duration>,
}

impl Policy {
    /// The empty policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the text of a policy file, which can set every key. The caller vouches for the text:
    /// never pass what a checkout or a worker wrote.
    pub fn from_toml(text: &str) -> Result<Self> {
        Ok(Self { inner: policy::Policy::from_toml(text)?, ..Self::default() })
    }

    /// What confines the worker. The default is crun, or podman with an image.
    pub fn engine(self, engine: Engine) -> Self {
        self.with(|policy| policy.engine = Some(engine.inner()))
    }

    /// An image, by name or as the path of an archive or a Dockerfile, in place of the host's `/usr`.
    pub fn image(self, reference: &str) -> Self {
        self.with(|policy| policy.image = Some(reference.into()))
    }

    /// The worker's `USER[:GROUP]` in the image. Commands and files can then name other users.
    pub fn user(self, user: &str) -> Self {
        self.with(|policy| policy.user = Some(user.into()))
    }

    /// Lets the worker write all over the image, to a layer of its own.
    pub fn writable_root(self) -> Self {
        self.with(|policy| policy.writable_root = Some(true))
    }

    /// Gives the worker no copy of the checkout.
    pub fn without_checkout(self) -> Self {
        self.with(|policy| policy.checkout = Some(false))
    }

    /// Runs the preset of a coding agent. The run's command is then the agent's arguments.
    pub fn agent(self, name: &str) -> Self {
        self.with(|policy| policy.agent = Some(name.into()))
    }

    /// Lets the worker read a path of the host.
    pub fn read(self, path: impl Into<PathBuf>) -> Self {
        self.with(|policy| policy.filesystem.read.push(path.into()))
    }

    /// Lets the worker change a path of the host directly, with no review and no revocation.
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        self.with(|policy| policy.filesystem.write.push(path.into()))
    }

    /// Leaves matching paths of the checkout out.
    pub fn hide(self, glob: &str) -> Self {
        self.with(|policy| policy.filesystem.hide.push(glob.into()))
    }

    /// Sets a variable of the worker.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.with(|policy| drop(policy.env.set.insert(name.into(), value.into())))
    }

    /// Limits memory, in bytes. Where that cannot be enforced, the run is refused.
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|policy| policy.limits.memory = Some(Size(bytes)))
    }

    /// Limits processes and threads. Where that cannot be enforced, the run is refused.
    pub fn pids(self, count: u32) -> Self {
        self.with(|policy| policy.limits.pids = Some(count))
    }

    /// Lets the worker's processes trace each other, as debuggers do.
    pub fn debug(self) -> Self {
        self.with(|policy| policy.debug = Some(true))
    }

    /// Ends the attempt after this long.
    pub fn timeout(self, after: Duration) -> Self {
        Self { timeout: Some(after), ..self }
    }

    /// Gives a grant from the start.
    pub fn grant(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut policy::Policy)) -> Self {
        change(&mut self.inner);
        self
    }

    pub(super) fn check(mut self) -> Result<policy::Policy> {
        self.inner.limits.timeout =
            self.timeout.map(span).transpose()?.or(self.inner.limits.timeout);
        for grant in self.grants {
            self.inner.grant.push(grant.check()?);
        }
        Ok(self.inner)
    }
}

pub(super) fn span(time: Duration) -> Result<Span> {
    let error = ErrorKind::InvalidInput.error("that length of time cannot be used");
    seconds(time).parse().map_err(|cause| error.because(cause))
}
