//! Reads a checkout's `devcontainer.json`. Nothing in it runs on the host or widens the confinement.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::record::Image;
use crate::base::text::{escape, shell_word};
use crate::base::{ErrorKind, Result, ResultExt, settings};

/// Where it may be, below the top of the checkout.
pub const PLACES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
/// The keys that would run on the host, or widen the confinement.
const NEVER_OBEYED: [&str; 8] = [
    "initializeCommand",
    "mounts",
    "runArgs",
    "privileged",
    "capAdd",
    "securityOpt",
    "appPort",
    "secrets",
];
/// The keys that are for editors, or say what holds here anyway.
const WITHOUT_EFFECT: [&str; 14] = [
    "$schema",
    "name",
    "customizations",
    "extensions",
    "settings",
    "portsAttributes",
    "otherPortsAttributes",
    "init",
    "overrideCommand",
    "shutdownAction",
    "updateRemoteUserUID",
    "userEnvProbe",
    "waitFor",
    "hostRequirements",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Devcontainer {
    pub image: Option<String>,
    pub build: Build,
    /// An older place for `build.dockerfile`, and one for `build.context`.
    docker_file: Option<PathBuf>,
    context: Option<PathBuf>,
    container_env: BTreeMap<String, String>,
    remote_env: BTreeMap<String, Option<String>>,
    container_user: Option<String>,
    remote_user: Option<String>,
    workspace_folder: Option<String>,
    workspace_mount: Option<String>,
    forward_ports: Vec<Value>,
    on_create_command: Option<Command>,
    update_content_command: Option<Command>,
    post_create_command: Option<Command>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
    #[serde(skip)]
    project: String,
    #[serde(skip)]
    reads_host: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Build {
    pub dockerfile: Option<PathBuf>,
    pub context: Option<PathBuf>,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a string, a list of words, or an object of those")]
enum Command {
    Shell(String),
    Words(Vec<String>),
    Named(BTreeMap<String, Command>),
}

impl Command {
    fn scripts(&self, expand: &dyn Fn(&str) -> String) -> Vec<String> {
        match self {
            Self::Shell(script) => vec![expand(script)],
            Self::Words(words) => {
                vec![Vec::from_iter(words.iter().map(|word| shell_word(expand(word)))).join(" ")]
            }
            Self::Named(named) => {
                named.values().flat_map(|command| command.scripts(expand)).collect()
            }
        }
    }
}

impl Devcontainer {
    /// Parses the file at `path` of the checkout `root`. Its own paths become absolute.
    pub fn parse(path: &Path, text: &str, root: &Path) -> Result<Self> {
        let invalid =
            |cause: String| ErrorKind::InvalidInput.error(cause).remedy("correct the file");
        let value = settings::parse(path, text.as_bytes()).map_err(invalid)?;
        let mut file = Self::deserialize(&value).map_err(|cause| invalid(cause.to_string()))?;
        file.project = root.file_name().unwrap_or_default().to_string_lossy().into();
        file.reads_host =
            ["${localEnv:", "${env:"].iter().any(|start| value.to_string().contains(start));
        let dir = path.parent().unwrap_or(root);
        let dockerfile = file.build.dockerfile.take().or(file.docker_file.take());
        let context = file.build.context.take().or(file.context.take()).unwrap_or_default();
        let place = |path: PathBuf| {
            dir.join(
                path.to_string_lossy().replace("${localWorkspaceFolder}", &root.to_string_lossy()),
            )
        };
        (file.build.dockerfile, file.build.context) = (dockerfile.map(place), Some(place(context)));
        let expand = file.expander(&[])?;
        let args =
            file.build.args.iter().map(|(name, value)| (name.clone(), expand(value))).collect();
        (file.image, file.build.args) = (file.image.as_deref().map(&expand), args);
        Ok(file)
    }

    /// The error for a file that names no image.
    pub fn without_image(&self) -> crate::base::Error {
        let compose = self.others.contains_key("dockerComposeFile");
        let cause = if compose {
            "it uses dockerComposeFile, and compose is not supported"
        } else {
            "it has neither `image` nor `build.dockerfile`"
        };
        ErrorKind::Unsupported
            .error(cause)
            .remedy("add --image with the service's image or Dockerfile")
    }

    /// Where the checkout is inside, and the directory to start in.
    pub fn folders(&self) -> (String, String) {
        let expand = |text: &str| text.replace("${localWorkspaceFolderBasename}", &self.project);
        let usual = format!("/workspaces/{}", self.project);
        let pairs = self
            .workspace_mount
            .iter()
            .flat_map(|mount| mount.split(','))
            .filter_map(|pair| pair.split_once('='));
        let target = pairs
            .into_iter()
            .find(|(key, _)| ["target", "dst", "destination"].contains(&key.trim()));
        let folder = self.workspace_folder.as_deref().map(expand);
        let outside = folder.clone().filter(|folder| !Path::new(folder).starts_with(&usual));
        let at = target.map(|(_, target)| expand(target)).or(outside).unwrap_or(usual);
        (at.clone(), folder.unwrap_or(at))
    }

    /// Replaces the file's variables. The host's own count as unset.
    fn expander(&self, env: &[String]) -> Result<impl Fn(&str) -> String + use<>> {
        let variable = regex::Regex::new(r"\$\{(\w+)(?::([^:}]*))?(?::([^}]*))?\}")
            .context("invalid pattern")?;
        let ((at, folder), project, env) = (self.folders(), self.project.clone(), env.to_vec());
        Ok(move |text: &str| {
            let replace = |found: &regex::Captures| {
                let [name, default] =
                    [2, 3].map(|at| found.get(at).map_or("", |group| group.as_str()));
                let inside = || {
                    env.iter().rev().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
                };
                match &found[1] {
                    "localEnv" | "env" => default,
                    "containerEnv" => inside().unwrap_or(default),
                    "localWorkspaceFolder" => &at,
                    "containerWorkspaceFolder" => &folder,
                    "containerWorkspaceFolderBasename" => {
                        folder.rsplit('/').next().unwrap_or_default()
                    }
                    "localWorkspaceFolderBasename" | "devcontainerId" => &project,
                    _ => &found[0],
                }
                .to_owned()
            };
            variable.replace_all(text, replace).into_owned()
        })
    }

    /// The variables to add to those of `image`.
    pub fn env(&self, image: &Image) -> Result<Vec<String>> {
        let mut env = image.env.clone();
        let remote =
            self.remote_env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for (name, value) in self.container_env.iter().chain(remote) {
            env.push(format!("{name}={}", self.expander(&env)?(value)));
        }
        Ok(env.split_off(image.env.len()))
    }

    /// The user that this file names, or else the one that the image's label does.
    pub fn user(&self, image: &Image) -> Option<String> {
        let label = image
            .devcontainer
            .as_deref()
            .and_then(|label| serde_json::from_str::<Vec<Value>>(label).ok());
        let of_label = |key: &str| {
            label.iter().flatten().rev().find_map(|entry| entry[key].as_str()).map(Into::into)
        };
        (self.remote_user.clone().or_else(|| of_label("remoteUser")))
            .or(self.container_user.clone())
            .or_else(|| of_label("containerUser"))
    }

    /// The create commands, as shell scripts in their order.
    pub fn scripts(&self, image: &Image) -> Result<Vec<String>> {
        let expand = self.expander(&image.env)?;
        let commands =
            [&self.on_create_command, &self.update_content_command, &self.post_create_command];
        let scripts = commands.into_iter().flatten().flat_map(|command| command.scripts(&expand));
        Ok(scripts.filter(|script| !script.trim().is_empty()).collect())
    }

    pub fn ports(&self) -> Vec<u16> {
        self.forward_ports.iter().filter_map(port).collect()
    }

    /// Lines that name what is left out.
    pub fn notes(&self) -> Vec<String> {
        let is_empty = |value: &Value| {
            matches!(value.to_string().as_str(), "{}" | "[]" | "null" | "false" | "\"\"")
        };
        let others = self
            .others
            .iter()
            .filter(|(key, value)| !WITHOUT_EFFECT.contains(&key.as_str()) && !is_empty(value));
        let (mut never, mut unsupported): (Vec<_>, Vec<_>) = others
            .map(|(key, _)| key.clone())
            .partition(|key| NEVER_OBEYED.contains(&key.as_str()));
        never.extend(self.reads_host.then(|| "localEnv".into()));
        unsupported.extend(self.build.others.keys().map(|key| format!("build.{key}")));
        unsupported.extend(
            self.forward_ports
                .iter()
                .filter(|one| port(one).is_none())
                .map(|one| format!("forwardPorts {one}")),
        );
        let lists = [
            (never, "never obeyed, since it would reach the host"),
            (unsupported, "not supported"),
        ];
        let lists = lists.into_iter().filter(|(keys, _)| !keys.is_empty());
        lists
            .map(|(keys, why)| format!("devcontainer.json: {why}: {}", escape(keys.join(", "))))
            .collect()
    }
}

fn port(value: &Value) -> Option<u16> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    text.trim_start_matches("localhost:").parse().ok().filter(|port| *port != 0)
}
