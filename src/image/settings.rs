//! The user's settings for pulling images, as files for immure's own podman.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{Context, Result, ResultExt};
use crate::host;
use crate::init::wire::Step;

pub const TRUST: &str = "/run/immure/policy.json";
pub const LOGINS: &str = "/run/immure/auth.json";
pub const ACCEPT_ALL: &str = r#"{"default":[{"type":"insecureAcceptAnything"}]}"#;
/// In podman's own home, the one place that every build of it reads.
pub const REGISTRIES: &str = "/run/immure/podman/.config/containers/registries.conf";

/// The signature policy, registries, logins and resolver that the user's own podman would use.
/// They are copied, since this one has another home and `/run`, and for root another uid.
pub fn host_settings(context: &Context) -> Result<Vec<Step>> {
    let home = context.home()?;
    let variable = |name| context.variable(name).map(PathBuf::from);
    let own = |name: &str| Some(home.join(".config/containers").join(name));
    let system = |name: &str| Some(Path::new("/etc/containers").join(name));
    let logins = [
        variable("REGISTRY_AUTH_FILE"),
        variable("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")),
        own("auth.json"),
        Some(home.join(".docker/config.json")),
    ];
    let registries =
        [variable("CONTAINERS_REGISTRIES_CONF"), own("registries.conf"), system("registries.conf")];
    let trust = first_of(&[own("policy.json"), system("policy.json")])?;
    let mut files: Vec<(PathBuf, _)> = vec![
        (TRUST.into(), trust.unwrap_or_else(|| ACCEPT_ALL.into())),
        (LOGINS.into(), first_of(&logins)?.unwrap_or_else(|| "{}".into())),
    ];
    // Without a file, podman would search the public registries that its own package lists.
    files.push((REGISTRIES.into(), first_of(&registries)?.unwrap_or_default()));
    // As in podman, the user's own file takes the place of the system's drop-ins too.
    let has_own = own("registries.conf").is_some_and(|file| file.exists());
    let drop_in_dirs = system("registries.conf.d")
        .filter(|_| !has_own)
        .into_iter()
        .chain(own("registries.conf.d"));
    for (number, bytes) in drop_ins(drop_in_dirs)?.into_iter().enumerate() {
        files.push((format!("{REGISTRIES}.d/{number:05}.conf").into(), bytes));
    }
    let resolver = host::resolve("/etc/resolv.conf".as_ref());
    if let (true, Ok(bytes)) = (resolver.starts_with("/run"), fs::read(&resolver)) {
        files.push((resolver, bytes));
    }
    Ok(files.into_iter().map(|(path, bytes)| Step::File { path, bytes }).collect())
}

/// Reads the `.conf` files of `dirs`, in the order in which they apply. One that cannot be read is an
/// error, as it may block a registry.
fn drop_ins(dirs: impl Iterator<Item = PathBuf>) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for dir in dirs.filter(|dir| dir.exists()) {
        let listed =
            fs::read_dir(&dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> =
            listed.with_context(|| format!("cannot read {}", dir.display()))?;
        files.retain(|file| file.extension().is_some_and(|end| end == "conf") && !file.is_dir());
        files.sort();
        for file in files {
            contents.extend(first_of(&[Some(file)])?);
        }
    }
    Ok(contents)
}

/// Reads the first of `paths` that exists. An unreadable one is an error, as it may forbid the
/// image.
fn first_of(paths: &[Option<PathBuf>]) -> Result<Option<Vec<u8>>> {
    let read =
        |path: &PathBuf| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    paths.iter().flatten().find(|path| path.exists()).map(read).transpose()
}

/// Whether the user's or the system's settings name `registry`, to be searched or by its location.
pub fn names_registry(context: &Context, registry: &str) -> Result<bool> {
    let names = |file: toml::Table| {
        let list = |key: &str| file.get(key).and_then(toml::Value::as_array).into_iter().flatten();
        let located = list("registry")
            .flat_map(|entry| [entry.get("location"), entry.get("prefix")])
            .flatten();
        let mut all =
            list("unqualified-search-registries").chain(located).filter_map(toml::Value::as_str);
        all.any(|place| place.split('/').next() == Some(registry))
    };
    Ok(host_settings(context)?.iter().any(|step| {
        matches!(step, Step::File { path, bytes } if path.to_string_lossy().starts_with(REGISTRIES) && toml::from_slice(bytes).is_ok_and(names))
    }))
}
