//! Finds the user's sparse Cargo registries, and what replaces the default one.

use toml::{Table, Value};

use super::registry::{Setup, ask, found_in, read_toml, variable};
use crate::base::Result;
use crate::policy::grant::Ecosystem::Cargo;
use crate::relay::config::Config;

pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let home = config.context.path("CARGO_HOME").unwrap_or(config.context.home()?.join(".cargo"));
    let either = |name: &str| {
        read_toml(
            config,
            &Some(home.join(name))
                .filter(|old| old.exists())
                .unwrap_or(home.join(format!("{name}.toml"))),
        )
    };
    let (settings, credentials) = (either("config")?, either("credentials")?);
    let table = |file: &Table, key: &str| {
        file.get(key).and_then(Value::as_table).cloned().unwrap_or_default()
    };
    let (mut registries, mut sources) =
        (table(&settings, "registries"), table(&settings, "source"));
    for (name, url) in config.context.variables() {
        let Some(name) = name
            .to_str()
            .and_then(|name| name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX"))
        else {
            continue;
        };
        let name = registries
            .keys()
            .find(|known| upper(known) == name)
            .cloned()
            .unwrap_or(name.to_lowercase().replace('_', "-"));
        let mut registry = table(&registries, &name);
        registry.insert("index".into(), url.to_string_lossy().as_ref().into());
        registries.insert(name, registry.into());
    }
    let mut add = |url: &Value, token| -> Result<Value> {
        let url = url.as_str().unwrap_or_default();
        Ok(match url.strip_prefix("sparse+") {
            Some(url) => format!("sparse+{}", setup.add(Cargo, url, token)?),
            None => {
                String::from_utf8_lossy(&crate::base::text::without_credentials(url.as_bytes()))
                    .into()
            }
        }
        .into())
    };
    registries.retain(|_, registry| registry.get("index").is_some());
    for (name, registry) in &mut registries {
        let stored = [&credentials, &settings]
            .into_iter()
            .find_map(|file| file.get("registries")?.get(name)?.get("token")?.as_str());
        let index = add(
            &registry["index"],
            variable(config, &format!("CARGO_REGISTRIES_{}_TOKEN", upper(name)))
                .or(stored.map(Into::into)),
        )?;
        // Cargo wants some token of its own before it asks a private registry for anything.
        let keys = [
            ("index", index),
            ("token", "immure-placeholder".into()),
            ("credential-provider", "cargo:token".into()),
        ];
        *registry = Table::from_iter(keys.map(|(key, value)| (key.into(), value))).into();
    }
    for source in sources.iter_mut().filter_map(|(_, source)| source.as_table_mut()) {
        for (_, url) in
            source.iter_mut().filter(|(key, _)| matches!(key.as_str(), "registry" | "git"))
        {
            *url = add(url, None)?;
        }
    }
    if sources.get("crates-io").and_then(|source| source.get("replace-with")).is_none() {
        // Cargo has no command that prints it. With a proxy that cannot exist, it fails and names it.
        let empty = crate::relay::exec::keeper::scratch(config)?;
        let variables = [
            ("CARGO_HTTP_PROXY", "none://none"),
            ("CARGO_NET_RETRY", "0"),
            ("CARGO_NET_OFFLINE", "false"),
            ("NO_PROXY", ""),
            ("no_proxy", ""),
            ("CARGO_HOME", &empty.path().to_string_lossy()),
        ];
        let errors = ask(config, &["cargo", "install", "x"], &variables).await?.1;
        setup.add(Cargo, &found_in("cargo", &errors, r"`(https?://[^`]*/)config\.json`")?, None)?;
    }
    let inside = Table::from_iter([
        ("registries".into(), registries.into()),
        ("source".into(), sources.into()),
    ]);
    setup.write(
        home.strip_prefix(config.context.home()?).unwrap_or(".cargo".as_ref()).join("config.toml"),
        inside.to_string(),
    );
    Ok(())
}

fn upper(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}
