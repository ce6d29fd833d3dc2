//! Finds the user's npm registries, which pnpm and yarn share.

use std::collections::BTreeMap;

use base64::Engine;
use regex::Regex;

use super::registry::{Setup, ask, basic, expand, read, unclear};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::grant::Ecosystem::Npm;
use crate::relay::config::Config;

type Settings = BTreeMap<String, String>;

pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let listed = match ask(
        config,
        &["npm", "config", "list", "--json"],
        &[("npm_config_update_notifier", "false")],
    )
    .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ask(config, &["pnpm", "config", "list", "--json"], &[]).await.map_err(|_| error)
        }
        listed => listed,
    }?;
    let listed: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(&listed.0).map_err(|_| unclear("npm config list"))?;
    let file = |key| Some(listed.get(key)?.as_str()?.into());
    // npm leaves tokens out of its list, and masks a password in a URL.
    let mut settings = Settings::from_iter(
        listed.iter().filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))),
    );
    let pattern = Regex::new(r"\$\{(\w+)\??\}").context("invalid pattern")?;
    for path in file("globalconfig")
        .into_iter()
        .chain([file("userconfig").unwrap_or(config.context.home()?.join(".npmrc"))])
    {
        for (key, value) in read(config, &path)?.lines().filter_map(|line| line.split_once('=')) {
            let [key, value] =
                [key, value].map(|text| expand(config, unquoted(text.trim()), &pattern));
            settings.insert(key, value);
        }
    }
    for (name, value) in config.context.variables() {
        let name = name.to_string_lossy();
        if let Some(key) = name
            .strip_prefix("npm_config_")
            .or(name.strip_prefix("NPM_CONFIG_"))
            .filter(|_| !value.is_empty())
        {
            settings.insert(
                if key.starts_with("//") { key.into() } else { key.to_lowercase() },
                value.to_string_lossy().into(),
            );
        }
    }
    settings.get("registry").ok_or_else(|| unclear("npm config list"))?;
    // An audit would send the project's whole list of packages, and is no download.
    let mut inside = "audit=false\nupdate-notifier=false\n".to_owned();
    for (key, url) in settings.iter().filter(|(key, _)| {
        *key == "registry" || (key.starts_with('@') && key.ends_with(":registry"))
    }) {
        let url = setup.add(Npm, url, login(&settings, url))?;
        inside += &format!("{key}={url}\n");
        if let Some((registry, scope)) = setup.find(Npm, &url).zip(key.strip_suffix(":registry")) {
            registry.scopes.push(scope.into());
        }
    }
    // A project's own `.npmrc` often names a registry whose token only the user has.
    for place in settings
        .keys()
        .filter_map(|key| key.rsplit_once(':'))
        .map(|(place, _)| place)
        .filter(|place| place.starts_with("//"))
    {
        let is_known = setup.registries.iter().any(|known| {
            known.ecosystem == Npm
                && format!("{}/", known.url).contains(&format!(":{}/", place.trim_end_matches('/')))
        });
        let url = format!("https:{place}");
        if let Some(login) = login(&settings, &url).filter(|_| !is_known) {
            setup.add(Npm, &url, Some(login))?;
        }
    }
    setup.write(".npmrc", inside);
    Ok(())
}

/// A key or a value without its quotes, or else without the comment after it.
fn unquoted(text: &str) -> &str {
    let quoted =
        ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.split(*quote).next());
    quoted.unwrap_or_else(|| text.split([';', '#']).next().unwrap_or_default().trim_end())
}

/// The login for `url`, or else for the nearest directory above it.
fn login(settings: &Settings, url: &str) -> Option<String> {
    let place = url.split_once(':')?.1.trim_end_matches('/');
    let places = std::iter::successors(Some(place), |place| {
        place.rsplit_once('/').map(|(above, _)| above).filter(|above| above.len() > 2)
    });
    places.flat_map(|place| [format!("{place}/"), place.into()]).find_map(|place| {
        let get = |key| settings.get(&format!("{place}:{key}")).filter(|value| !value.is_empty());
        let password = || {
            String::from_utf8(base64::prelude::BASE64_STANDARD.decode(get("_password")?).ok()?).ok()
        };
        (get("_authToken").map(|token| format!("Bearer {token}")))
            .or(get("_auth").map(|login| format!("Basic {login}")))
            .or_else(|| Some(basic(get("username")?, &password()?)))
    })
}
