//! `pull_request` grants: the worker opens one with `immure call`, through the user's own client.

use async_trait::async_trait;

use super::exec::HostCommand;
use crate::base::Result;
use crate::base::text::shell_word;
use crate::policy::grant::PullRequestGrant;
use crate::relay::active::Resources;
use crate::relay::config::{Config, Variables};
use crate::relay::git::Forge;
use crate::relay::protocol::Protocol;

#[async_trait]
impl Protocol for PullRequestGrant {
    async fn prepare(&self, config: &Config, _: &Variables) -> Result<Box<dyn Resources>> {
        let forge = Forge::find(config, self).await?;
        let mut command = HostCommand::new(forge.program(config)?, forge.template(self))?;
        command.forge = Some(forge);
        Ok(Box::new(command))
    }

    fn usage(&self, id: &str, _: u16) -> String {
        format!(
            "push the branch, then run: immure call {} branch=BRANCH title=TITLE body=TEXT",
            shell_word(id)
        )
    }
}
