//! Presets: what an agent needs to start work inside, as data.

mod arguments;
mod format;
mod gateway;
mod model;
mod program;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::format::{BUILT_IN, Preset, directory};
use self::gateway::Variables;
pub use self::model::MODEL_GRANT;
use self::program::Program;
pub use self::program::which;
use self::template::Template;
use super::grant::{GrantKind, GrantSpec};
use super::model::Policy;
use crate::base::{Context, ErrorKind, Result};
use crate::host::route::SymlinkRoute;

const MODEL_URL: &str = "{model_url}";
/// The dummy key that the agent gets.
const PLACEHOLDER_KEY: &str = "immure-placeholder-the-key-stays-on-the-host";

pub struct PresetInputs<'a> {
    pub home: &'a Path,
    pub checkout: &'a Path,
    /// Where the worker sees its copy: elsewhere than the checkout, on an engine without mounts.
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub interactive: bool,
    pub policy: &'a Policy,
}

#[derive(Debug, Clone, Default)]
pub struct PreparedAgent {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    /// A resolved source and its target, read-only.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// Relative to the home.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
    pub grants: Vec<GrantSpec>,
    /// How many words at the end of `argv` are the user's, and so never a template.
    user_words: usize,
}

/// Works out how to start the agent `name` with the user's `args`. Writes nothing.
/// With `chosen`, the host that holds the key has picked the model already.
pub fn prepare(
    name: &str,
    args: &[OsString],
    inputs: PresetInputs,
    chosen: Option<ModelChoice>,
    context: &Context,
) -> Result<PreparedAgent> {
    let preset = Preset::find(name, inputs.checkout, context)?;
    let variables = |name: &str| context.non_empty(name).map(Into::into);
    match chosen {
        Some(choice) => {
            preset.prepare_with(name, args, &inputs, &variables, |_| Ok((None, choice)))
        }
        None => preset.prepare(name, args, &inputs, &variables),
    }
}

/// The arguments with which the agent `name` continues its last conversation.
pub fn continue_args(name: &str, checkout: &Path, context: &Context) -> Result<Vec<String>> {
    Ok(Preset::find(name, checkout, context)?.continue_args.unwrap_or_default())
}

/// Which of a preset's models is used, and the path of its base URL. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelChoice(Option<(usize, String)>);

/// Picks the model and makes its grant, for an agent that another host will start.
pub fn choose(
    name: &str,
    checkout: &Path,
    policy: &Policy,
    context: &Context,
) -> Result<(Option<GrantSpec>, ModelChoice)> {
    let variables = |name: &str| context.non_empty(name).map(Into::into);
    Preset::find(name, checkout, context)?.choose_model(name, checkout, policy, &variables)
}

impl PreparedAgent {
    /// Puts in the loopback URL of the grant `model`, which some engines learn only at the start.
    pub fn fill(&mut self, model_url: &str) {
        let own = self.argv.len() - self.user_words;
        for word in &mut self.argv[..own] {
            if let Some(text) = word.to_str() {
                *word = text.replace(MODEL_URL, model_url).into();
            }
        }
        for value in self.env.values_mut() {
            *value = value.replace(MODEL_URL, model_url);
        }
        for (_, bytes) in &mut self.home_files {
            *bytes = String::from_utf8_lossy(bytes).replace(MODEL_URL, model_url).into();
        }
    }
}

impl Preset {
    fn prepare(
        self,
        name: &str,
        args: &[OsString],
        context: &PresetInputs,
        variables: Variables,
    ) -> Result<PreparedAgent> {
        self.prepare_with(name, args, context, variables, |preset| {
            preset.choose_model(name, context.checkout, context.policy, variables)
        })
    }

    fn prepare_with(
        mut self,
        name: &str,
        args: &[OsString],
        context: &PresetInputs,
        variables: Variables,
        choose: impl FnOnce(&Self) -> Result<(Option<GrantSpec>, ModelChoice)>,
    ) -> Result<PreparedAgent> {
        let command = in_home(self.command.as_deref().unwrap_or(Path::new(name)), context);
        let search = variables("PATH").unwrap_or_default();
        let Program { mut argv, mut mounts } =
            Program::find(&self, &command, &search, context.checkout)?;
        for path in &self.read {
            mounts.extend(instructions(&in_home(path, context), context.checkout));
        }

        let (grant, ModelChoice(chosen)) = choose(&self)?;
        let (index, path) = chosen.unzip();
        if let Some(index) = index {
            if index >= self.model.len() {
                return Err(ErrorKind::InvalidInput
                    .error(format!("the two hosts differ on the preset `{name}`"))
                    .remedy("give both the same preset, and the same version of immure"));
            }
            let model = self.model.swap_remove(index);
            self.env.extend(model.env);
            format::merge(&mut self.home, model.home);
        }
        let template = Template([
            (MODEL_URL, format!("{MODEL_URL}{}", path.unwrap_or_default())),
            ("{key}", PLACEHOLDER_KEY.into()),
            ("{workspace}", context.workspace.to_string_lossy().into()),
            ("{cwd}", context.cwd.to_string_lossy().into()),
            ("{home}", context.home.to_string_lossy().into()),
        ]);

        let mut lists = vec![&self.base_args, &self.args];
        if context.interactive {
            lists.extend([&self.base_terminal_args, &self.terminal_args]);
        }
        let own = lists.into_iter().flat_map(|list| arguments::without_given(list, args));
        argv.extend(own.map(|word| template.text(word).into()));
        argv.extend_from_slice(args);

        let passed = self
            .pass
            .iter()
            .filter_map(|name| Some((name.clone(), variables(name)?.into_string().ok()?)));
        let set = self.env.iter().map(|(name, value)| (name.clone(), template.text(value)));
        let home_files = self.home.iter().map(|(name, content)| template.file(name, content));
        Ok(PreparedAgent {
            argv,
            env: set.chain(passed).collect(),
            mounts,
            home_files: home_files.collect::<Result<_>>()?,
            grants: grant.into_iter().collect(),
            user_words: args.len(),
        })
    }

    fn choose_model(
        &self,
        name: &str,
        checkout: &Path,
        policy: &Policy,
        variables: Variables,
    ) -> Result<(Option<GrantSpec>, ModelChoice)> {
        let usable = self.model.iter().position(|model| model.is_usable(variables));
        let own = policy.grant.iter().find(|grant| grant.id() == MODEL_GRANT);
        if let (None, Some(model)) = (own, self.model.get(usable.unwrap_or(0))) {
            let named_by = model.url_from.as_deref();
            if named_by.and_then(variables).is_none() {
                self.gateway.refuse_if_set(name, named_by, checkout, variables)?;
            }
        }
        let (index, grant, path) = match (own.map(|grant| &grant.kind), usable) {
            _ if self.model.is_empty() => return Ok((None, ModelChoice(None))),
            (Some(GrantKind::Http(http)), _) if http.url_env.is_none() => {
                return Err(ErrorKind::InvalidInput
                    .error(format!("{name} could not find the grant `{MODEL_GRANT}`"))
                    .because("the grant has no `url_env`")
                    .remedy(format!("add url_env = \"{}\" to it", model::URL_VARIABLE)));
            }
            (Some(GrantKind::Http(_)), _) => {
                let index = usable.unwrap_or(0);
                (index, None, self.model[index].path.clone())
            }
            // A tunnel: the agent signs in by itself.
            (Some(_), _) => return Ok((None, ModelChoice(None))),
            (None, Some(index)) => {
                let (grant, path) = self.model[index].grant(variables)?;
                (index, Some(grant), path.to_owned())
            }
            (None, None) => return Err(model::missing_key(name, &self.model)),
        };
        Ok((grant, ModelChoice(Some((index, path)))))
    }
}

fn in_home(path: &Path, context: &PresetInputs) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| context.home.join(rest))
}

/// The mounts for one entry of `read`. A link would dangle inside, so a directory that holds
/// links comes in entry by entry, as one written `DIRECTORY/*` does.
fn instructions(path: &Path, checkout: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (path, singly) = match path.parent() {
        Some(directory) if path.ends_with("*") => (directory, true),
        _ => (path, false),
    };
    let entries: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().collect();
    let mut targets = vec![path.to_owned()];
    if singly || entries.iter().any(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let shown = |entry: &&fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        targets = entries.iter().filter(shown).map(fs::DirEntry::path).collect();
        targets.sort();
    }
    let mount = |target: PathBuf| {
        // What the checkout controls could be a link to anything, or a file that `hide` names.
        let source =
            SymlinkRoute::follow(&target, checkout).ok().filter(|route| !route.inside)?.resolved;
        (source.is_file() || source.is_dir()).then_some((source, target))
    };
    targets.into_iter().filter_map(mount).collect()
}
