//! Presets: what an agent needs to start work inside, as data.

mod arguments;
mod format;
mod gateway;
mod instructions;
mod left_out;
mod mcp;
mod model;
mod program;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::format::{BUILT_IN, Preset, directory};
use self::instructions::Imports;
pub use self::mcp::{EnabledTools, McpServer, find_mcp_server};
use self::program::Program;
pub use self::program::which;
use self::settings::Variables;
use self::template::Template;
use super::glob;
use super::grant::HostRule;
use super::grant::{GrantKind, GrantSpec, MODEL_GRANT, McpGrant};
use super::model::Policy;
use crate::base::text::shell_word;
use crate::base::{Context, ErrorKind, Result};
use crate::host::Checkout;

const MODEL_URL: &str = "{model_url}";
const BRIEFING: &str = "{briefing}";
/// The dummy key that the agent gets.
const PLACEHOLDER_KEY: &str = "immure-placeholder-the-key-stays-on-the-host";

pub struct PresetInputs<'a> {
    pub home: &'a Path,
    /// Where the worker's home is: elsewhere than the user's, for a user of an image.
    pub home_at: &'a Path,
    pub checkout: &'a Path,
    /// Where the worker sees its copy: elsewhere than the checkout, on an engine without mounts.
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub interactive: bool,
    /// Whether the engine can show a file at another path than its own.
    pub has_mounts: bool,
    pub policy: &'a Policy,
    /// The MCP servers that the agent is to be told of.
    pub mcp_servers: &'a [String],
}

#[derive(Debug, Clone, Default)]
pub struct PreparedAgent {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    /// A resolved source and its target, read-only.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// The same for instruction files that were only come across, and so may be refused.
    pub optional_mounts: Vec<(PathBuf, PathBuf)>,
    /// Files for `/etc`.
    pub system_files: Vec<(PathBuf, Vec<u8>)>,
    /// Lines that tell the user what is left out.
    pub notes: Vec<String>,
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

/// The arguments with which the agent `name` works on `prompt` and then exits.
#[cfg(feature = "cli")]
pub fn prompt_args(
    name: &str,
    prompt: &str,
    checkout: &Path,
    context: &Context,
) -> Result<Vec<String>> {
    let words = Preset::find(name, checkout, context)?.prompt_args;
    let fill = |word: &String| word.replace("{prompt}", prompt);
    Ok(words.map_or_else(|| vec![prompt.into()], |words| words.iter().map(fill).collect()))
}

/// What the agent `name` needs of the host that has the checkout.
#[derive(Default)]
pub struct OnThisHost {
    pub terminal_side_traffic: Vec<HostRule>,
    /// Globs for its instruction files, which come in even if git ignores them.
    pub include: Vec<String>,
    /// Names the settings that stay out.
    pub note: Option<String>,
}

/// The note leaves out the MCP servers that are `granted`.
pub fn on_this_host(
    name: &str,
    checkout: &Checkout,
    granted: &[String],
    context: &Context,
) -> Result<OnThisHost> {
    let preset = Preset::find(name, &checkout.root, context)?;
    let within = checkout.cwd.strip_prefix(&checkout.root).unwrap_or("".as_ref());
    let files = within
        .ancestors()
        .flat_map(|dir| preset.instructions.iter().map(move |name| dir.join(name)));
    let files = files.filter(|file| checkout.root.join(file).exists());
    Ok(OnThisHost {
        terminal_side_traffic: preset.terminal_side_traffic.clone(),
        include: files
            .filter_map(|file| Some(format!("./{}", glob::literal(file.to_str()?))))
            .collect(),
        note: preset.left_out.describe(name, &checkout.root, granted, &|name| {
            context.non_empty(name).map(Into::into)
        }),
    })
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
    /// Puts in what is known only at the start: the loopback URL of the grant `model`, those of MCP
    /// servers, which are among the relay's `variables`, and the briefing, which lists the `grants`.
    pub fn fill(&mut self, model_url: &str, variables: &BTreeMap<String, String>, grants: &str) {
        let briefing = include_str!("briefing.md").replace("{grants}", grants);
        // As a JSON or TOML string holds it.
        let quoted = serde_json::Value::from(&*briefing).to_string();
        let fill = |text: &str, briefing: &str| {
            let servers =
                variables.iter().filter(|(name, _)| name.starts_with(&McpGrant::variable_for("")));
            let text = text.replace(MODEL_URL, model_url);
            let text =
                servers.fold(text, |text, (name, url)| text.replace(&format!("{{{name}}}"), url));
            text.replace(BRIEFING, briefing)
        };
        let own = self.argv.len() - self.user_words;
        for word in &mut self.argv[..own] {
            if let Some(text) = word.to_str() {
                *word = fill(text, &briefing).into();
            }
        }
        for value in self.env.values_mut() {
            *value = fill(value, &briefing);
        }
        for (path, bytes) in &mut self.home_files {
            let is_structured = path.extension().is_some_and(|end| end == "json" || end == "toml");
            let briefing = if is_structured { &quoted[1..quoted.len() - 1] } else { &briefing };
            *bytes = fill(&String::from_utf8_lossy(bytes), briefing).into();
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
        let Program { mut argv, mounts } =
            Program::find(&self, &command, &search, context.checkout)?;
        let mut prepared = PreparedAgent { mounts, ..PreparedAgent::default() };
        self.add_instructions(&mut prepared, context, variables);
        for (file, keys) in &self.system_settings {
            let Some((bytes, note)) = left_out::system_settings(file, keys) else { continue };
            prepared.system_files.extend(bytes.map(|bytes| (file.clone(), bytes)));
            prepared.notes.extend(match context.has_mounts {
                true => note,
                false => Some(format!(
                    "{} may not apply, since this engine mounts nothing",
                    file.display()
                )),
            });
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
        for server in context.mcp_servers {
            let url = format!("{{{}}}", McpGrant::variable_for(server));
            let template = Template(vec![("{name}", server.clone()), ("{url}", url)]);
            format::merge(&mut self.home, template.table(&self.mcp));
        }
        if self.mcp.is_empty() && !context.mcp_servers.is_empty() {
            prepared.notes.push(format!(
                "the preset {name} has no `mcp` table, so it is not told of MCP servers"
            ));
        }
        let template = Template(vec![
            (MODEL_URL, format!("{MODEL_URL}{}", path.unwrap_or_default())),
            ("{key}", PLACEHOLDER_KEY.into()),
            ("{workspace}", context.workspace.to_string_lossy().into()),
            ("{cwd}", context.cwd.to_string_lossy().into()),
            ("{home}", context.home_at.to_string_lossy().into()),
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
            home_files: home_files.collect::<Result<_>>()?,
            grants: grant.into_iter().collect(),
            user_words: args.len(),
            ..prepared
        })
    }

    /// Adds the mounts for `read`, for the instructions above the checkout, and for their imports.
    fn add_instructions(
        &self,
        prepared: &mut PreparedAgent,
        context: &PresetInputs,
        variables: Variables,
    ) {
        let (&PresetInputs { home, checkout, .. }, program_mounts) =
            (context, prepared.mounts.len());
        let mut imports = Imports { home, checkout, mounts: Vec::new(), notes: Vec::new() };
        let mut follow = |file: &(PathBuf, PathBuf), within: Option<&Path>| {
            if self.imports == Some(true) {
                imports.follow(file, within);
            }
        };
        for written in &self.read {
            let moved = self.moved(written, variables);
            let target = in_home(written, context);
            let found = instructions::mounts(moved.as_ref().unwrap_or(&target), &target, checkout);
            found.iter().for_each(|file| follow(file, None));
            prepared.mounts.extend(found);
        }
        let within = context.cwd.strip_prefix(context.workspace).unwrap_or("".as_ref());
        for dir in checkout.join(within).ancestors() {
            for name in self.instructions.iter().filter(|name| dir.join(name).exists()) {
                let path = dir.join(name);
                if dir.starts_with(checkout) {
                    follow(&(path.clone(), path), Some(checkout));
                } else if !context.has_mounts {
                    prepared.notes.push(format!(
                        "{} is left out, since this engine mounts nothing",
                        shell_word(path)
                    ));
                } else if !self.read.iter().any(|read| in_home(read, context).starts_with(&path)) {
                    let (found, doubtful): (Vec<_>, _) =
                        instructions::mounts(&path, &path, checkout).into_iter().partition(
                            |(source, _)| {
                                instructions::is_genuine(source, dir, name.as_ref(), checkout)
                            },
                        );
                    for path in doubtful.iter().map(|(_, path)| shell_word(path)) {
                        let why = "is a link or another user's, and stays out";
                        prepared
                            .notes
                            .push(format!("{path} {why}; if you agree, give --read {path}"));
                    }
                    found.iter().for_each(|file| follow(file, Some(dir)));
                    prepared.optional_mounts.extend(found);
                }
            }
        }
        prepared.optional_mounts.extend(imports.mounts);
        let instructions =
            prepared.mounts[program_mounts..].iter_mut().chain(&mut prepared.optional_mounts);
        for (_, target) in instructions {
            if let Ok(rest) = target.strip_prefix(home) {
                *target = context.home_at.join(rest);
            }
        }
        prepared.notes.extend(imports.notes);
    }

    /// Where a variable of the host has moved the file that is usually at `written`.
    fn moved(&self, written: &Path, variables: Variables) -> Option<PathBuf> {
        let moved = self.moved.iter().find_map(|(name, usual)| {
            Some(Path::new(&variables(name)?).join(written.strip_prefix(usual).ok()?))
        });
        moved.filter(|path| path.is_absolute())
    }

    fn choose_model(
        &self,
        name: &str,
        checkout: &Path,
        policy: &Policy,
        variables: Variables,
    ) -> Result<(Option<GrantSpec>, ModelChoice)> {
        let by_login = policy.login == Some(true) && self.model.iter().any(|model| model.login);
        let usable = self
            .model
            .iter()
            .position(|model| model.login == by_login && model.is_usable(variables));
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
                let (grant, path) =
                    self.model[index].grant(variables, |path| self.moved(path, variables))?;
                (index, Some(grant), path.to_owned())
            }
            (None, None) => {
                return Err(model::missing_key(name, &self.model, self.login.as_deref()));
            }
        };
        Ok((grant, ModelChoice(Some((index, path)))))
    }
}

fn in_home(path: &Path, context: &PresetInputs) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| context.home.join(rest))
}
