//! Finds the user's Go module proxies and checksum database.

use std::collections::BTreeMap;

use super::registry::{Setup, ask, netrc, unclear};
use crate::base::Result;
use crate::policy::grant::Ecosystem::Go;
use crate::relay::config::Config;

pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let listed = ask(
        config,
        &["go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOPROXY", "GONOSUMDB", "GOPRIVATE"],
        &[],
    )
    .await?
    .0;
    let mut settings: BTreeMap<String, String> =
        serde_json::from_str(&listed).map_err(|_| unclear("go env"))?;
    let mut proxies = String::new();
    for entry in settings.remove("GOPROXY").unwrap_or_default().split_inclusive([',', '|']) {
        let (url, separator) = entry.split_at(entry.trim_end_matches([',', '|']).len());
        // Go takes a bare host name for HTTPS.
        let url = if url.contains('.') && !url.contains(":/") {
            format!("https://{url}")
        } else {
            url.into()
        };
        proxies += &(setup.add(Go, &url, netrc(config, &url)?)? + separator);
    }
    // Its name, or its name with `+` and its key, and then perhaps its URL.
    match Vec::from_iter(
        settings.get("GOSUMDB").into_iter().flat_map(|value| value.split_whitespace()),
    )[..]
    {
        [] | ["off"] => {}
        [name] => drop(setup.add(
            Go,
            &format!("https://{}", name.split('+').next().unwrap_or(name)),
            None,
        )?),
        [name, url, ..] => {
            drop(settings.insert("GOSUMDB".into(), format!("{name} {}", setup.add(Go, url, None)?)))
        }
    }
    settings.insert("GOPROXY".into(), proxies);
    setup.write(
        ".config/go/env",
        settings.iter().map(|(name, value)| format!("{name}={value}\n")).collect(),
    );
    Ok(())
}
