//! What the host holds for a grant and never writes down: its secrets, program and connections.

use std::sync::OnceLock;

use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::Relay;
use super::authority::Cut;
use super::control::Variables;
use super::exec::Program;
use super::http::Pool;
use super::secret::Injected;
use crate::error::{Context, Error, Result};
use crate::policy::grant::{GrantKind, GrantSpec};

pub struct Held {
    pub spec: GrantSpec,
    pub credential: Option<Injected>,
    pub program: Option<Program>,
    pub patterns: Vec<Regex>,
    pub pool: Pool,
    /// Those of the command that gave it, for `grant --again`.
    pub variables: Variables,
    cause: OnceLock<Cut>,
    cutting: CancellationToken,
}

impl Held {
    /// For a grant that needs nothing of the host.
    pub fn plain(spec: GrantSpec) -> Self {
        Self {
            spec,
            credential: None,
            program: None,
            patterns: Vec::new(),
            pool: Pool::default(),
            variables: Variables::default(),
            cause: OnceLock::new(),
            cutting: CancellationToken::new(),
        }
    }

    pub async fn prepare(relay: &Relay, spec: GrantSpec, variables: &Variables) -> Result<Self> {
        let mut held = Self { variables: variables.clone(), ..Self::plain(spec) };
        let found = held.find_needs(relay, variables).await;
        found.with_context(|| format!("cannot give the grant `{}`", held.id()))?;
        Ok(held)
    }

    async fn find_needs(&mut self, relay: &Relay, variables: &Variables) -> Result<()> {
        match &self.spec.kind {
            GrantKind::Http(http) => {
                if let Some(credential) = &http.credential {
                    self.credential = Some(Injected::load(relay, credential, variables).await?);
                }
            }
            GrantKind::Exec(exec) => {
                self.patterns = exec.patterns().map_err(Error::new)?;
                self.program = Some(Program::for_grant(&relay.config, exec, variables)?);
            }
            GrantKind::Tunnel(_) | GrantKind::Port(_) => {}
        }
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.spec.id
    }

    /// Tells every operation under this grant to end, and drops its idle connections.
    pub fn cut(&self, cause: Cut) {
        let _ = self.cause.set(cause);
        self.cutting.cancel();
        self.pool.close();
    }

    pub async fn until_cut(&self) -> Cut {
        self.cutting.cancelled().await;
        self.cause.get().copied().unwrap_or(Cut::AttemptEnded)
    }
}
