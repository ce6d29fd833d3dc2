//! Finds the user's Python indexes. pip and uv each keep their own, so their lock files do not change.

use std::path::PathBuf;

use toml::{Table, Value};

use super::registry::{Setup, ask, basic, found_in, netrc, read_toml, variable};
use crate::base::{ErrorKind, Result};
use crate::policy::grant::Ecosystem::Pip;
use crate::relay::config::Config;

/// Keeps a tool's help on long lines.
const WIDE: [(&str, &str); 2] = [("COLUMNS", "1000"), ("NO_COLOR", "1")];

pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let is_missing = |result: &Result<()>| {
        result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let (pip, uv) = (learn_pip(config, setup).await, learn_uv(config, setup).await);
    match (is_missing(&pip), is_missing(&uv)) {
        (_, true) => pip,
        (true, _) => uv,
        _ => pip.and(uv),
    }
}

fn add(config: &Config, setup: &mut Setup, url: &str, login: Option<String>) -> Result<String> {
    setup.add(Pip, url, login.or(netrc(config, url)?))
}

async fn learn_pip(config: &Config, setup: &mut Setup) -> Result<()> {
    let pip = if crate::relay::exec::Program::as_user(config, &["pip3"]).is_ok() {
        "pip3"
    } else {
        "pip"
    };
    let listed = ask(config, &[pip, "config", "list"], &[]).await?.0;
    let setting = |key: &str| {
        let value = |section: &&str| {
            listed.lines().rev().find_map(|line| line.strip_prefix(&format!("{section}.{key}=")))
        };
        [":env:", "install", "global"]
            .iter()
            .find_map(value)
            .map(|value| value.trim_matches(['\'', '"']).replace("\\n", " "))
    };
    let index = match setting("index-url") {
        Some(url) => url,
        None => found_in(
            "pip install --help",
            &ask(config, &[pip, "install", "--help"], &WIDE).await?.0,
            r"--index-url <url>[^(]*\(default\s+(\S+?)\)",
        )?,
    };
    let mut inside = format!(
        "[global]\ndisable-pip-version-check = true\nindex-url = {}\n",
        add(config, setup, index.trim(), None)?
    );
    let extra = setting("extra-index-url").unwrap_or_default();
    let extra = extra
        .split_whitespace()
        .map(|url| add(config, setup, url, None))
        .collect::<Result<Vec<_>>>()?;
    for (key, value) in [
        ("extra-index-url", extra.join(" ")),
        ("trusted-host", setting("trusted-host").unwrap_or_default()),
    ] {
        inside.extend((!value.is_empty()).then(|| format!("{key} = {value}\n")));
    }
    setup.write(".config/pip/pip.conf", inside);
    Ok(())
}

async fn learn_uv(config: &Config, setup: &mut Setup) -> Result<()> {
    let help = ask(config, &["uv", "pip", "install", "--help"], &WIDE).await?.0;
    let own = config.context.config_dir()?.with_file_name("uv/uv.toml");
    let files = config
        .context
        .path("UV_CONFIG_FILE")
        .map_or(vec![own, PathBuf::from("/etc/uv/uv.toml")], |file| vec![file]);
    let entry = |text: &str, is_default: bool| {
        let (name, url) = text
            .split_once('=')
            .filter(|(name, _)| !name.contains(':'))
            .map_or((None, text), |(name, url)| (Some(name), url));
        let pairs = [
            ("url", Some(url.into())),
            ("name", name.map(Into::into)),
            ("default", is_default.then_some(true.into())),
        ];
        Table::from_iter(
            pairs
                .into_iter()
                .filter_map(|(key, value): (&str, Option<Value>)| Some((key.into(), value?))),
        )
    };
    // In uv's order of priority.
    let mut indexes = Vec::new();
    for (name, is_default) in [
        ("UV_INDEX", false),
        ("UV_EXTRA_INDEX_URL", false),
        ("UV_DEFAULT_INDEX", true),
        ("UV_INDEX_URL", true),
    ] {
        indexes.extend(
            variable(config, name)
                .unwrap_or_default()
                .split_whitespace()
                .map(|text| entry(text, is_default)),
        );
    }
    for file in files {
        let settings = read_toml(config, &file)?;
        let list = |key| settings.get(key).and_then(Value::as_array).into_iter().flatten();
        indexes.extend(list("index").filter_map(Value::as_table).cloned());
        indexes
            .extend(list("extra-index-url").filter_map(Value::as_str).map(|url| entry(url, false)));
        indexes
            .extend(settings.get("index-url").and_then(Value::as_str).map(|url| entry(url, true)));
    }
    let is_default = |index: &Table| index.get("default") == Some(&true.into());
    let mut defaults = 0;
    indexes.retain(|index| {
        !is_default(index) || {
            defaults += 1;
            defaults == 1
        }
    });
    if defaults == 0 {
        add(
            config,
            setup,
            &found_in(
                "uv pip install --help",
                &help,
                r"--default-index[^(]*\(by default:\s+<(\S+?)>",
            )?,
            None,
        )?;
    }
    for index in &mut indexes {
        let name = index
            .get("name")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_uppercase()
            .replace(|c: char| !c.is_alphanumeric(), "_");
        let [user, password] = ["USERNAME", "PASSWORD"]
            .map(|part| variable(config, &format!("UV_INDEX_{name}_{part}")));
        let login = password.map(|password| basic(&user.unwrap_or_default(), &password));
        let url = add(
            config,
            setup,
            index.get("url").and_then(Value::as_str).unwrap_or_default(),
            login,
        )?;
        index.retain(|key, _| ["name", "default", "explicit", "format"].contains(&key));
        index.insert("url".into(), url.into());
    }
    setup.write(
        ".config/uv/uv.toml",
        Table::from_iter([("index".into(), indexes.into())]).to_string(),
    );
    Ok(())
}
