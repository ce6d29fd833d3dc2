//! Finds the mirrors that the host's apt uses.

use super::registry::{Setup, ask, netrc};
use crate::base::Result;
use crate::policy::grant::Ecosystem::Apt;
use crate::relay::config::Config;

/// The worker keeps its image's own sources, so only those that the host has too are reached.
pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    for url in ask(config, &query, &[]).await?.0.lines() {
        let shown = setup.add(Apt, url, netrc(config, url)?)?;
        // Most images name a mirror by plain HTTP, since apt checks signatures itself.
        if let Some(rest) = shown.strip_prefix("https://") {
            setup.add(Apt, &format!("http://{rest}"), None)?;
        }
    }
    Ok(())
}
