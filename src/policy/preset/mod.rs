//! Presets: what an agent needs to start work inside, as data.

mod format;
mod model;
mod program;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub use format::{BUILT_IN, Preset, directory};
use program::Program;
pub use program::which;

use super::grant::GrantKind;
use super::route::Route;
use super::{GrantSpec, Policy};
use crate::error::{Context as _, Error, Result};

/// The id of the grant that leads to the model.
pub const MODEL_GRANT: &str = "model";
const MODEL_URL: &str = "{model_url}";
/// What the agent has for a key.
const PLACEHOLDER_KEY: &str = "immure-placeholder-the-key-stays-on-the-host";

/// Reads a variable of the host; an empty one counts as unset.
type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub struct Context<'a> {
    pub home: &'a Path,
    pub checkout: &'a Path,
    pub cwd: &'a Path,
    pub interactive: bool,
    pub policy: &'a Policy,
}

#[derive(Debug, Clone, Default)]
pub struct Prepared {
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
pub fn prepare(name: &str, args: &[OsString], context: Context) -> Result<Prepared> {
    let variables = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    Preset::find(name, context.checkout)?.prepare(name, args, &context, &variables)
}

impl Prepared {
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
        mut self,
        name: &str,
        args: &[OsString],
        context: &Context,
        variables: Variables,
    ) -> Result<Prepared> {
        let command = in_home(self.command.as_deref().unwrap_or(Path::new(name)), context);
        let search = variables("PATH").unwrap_or_default();
        let Program { mut argv, mut mounts } =
            Program::find(&self, &command, &search, context.checkout)?;
        for path in &self.read {
            mounts.extend(instructions(&in_home(path, context), context.checkout));
        }

        let (grant, path) = self.choose_model(name, context.policy, variables)?;
        let template = Template([
            (MODEL_URL, format!("{MODEL_URL}{path}")),
            ("{key}", PLACEHOLDER_KEY.into()),
            ("{workspace}", context.checkout.to_string_lossy().into()),
            ("{cwd}", context.cwd.to_string_lossy().into()),
            ("{home}", context.home.to_string_lossy().into()),
        ]);

        if context.interactive {
            self.args.append(&mut self.terminal_args);
        }
        // Agents refuse a flag that is given twice.
        self.args
            .retain(|own| !(own.starts_with("--") && args.iter().any(|given| given == &**own)));
        argv.extend(self.args.iter().map(|word| template.text(word).into()));
        argv.extend_from_slice(args);

        let passed = self
            .pass
            .iter()
            .filter_map(|name| Some((name.clone(), variables(name)?.into_string().ok()?)));
        let set = self.env.iter().map(|(name, value)| (name.clone(), template.text(value)));
        let home_files = self.home.iter().map(|(name, content)| template.file(name, content));
        Ok(Prepared {
            argv,
            env: set.chain(passed).collect(),
            mounts,
            home_files: home_files.collect::<Result<_>>()?,
            grants: grant.into_iter().collect(),
            user_words: args.len(),
        })
    }

    /// Takes on the settings of one model. Returns its grant, and the path of its base URL.
    fn choose_model(
        &mut self,
        name: &str,
        policy: &Policy,
        variables: Variables,
    ) -> Result<(Option<GrantSpec>, String)> {
        let usable = self.model.iter().position(|model| model.is_usable(variables));
        let own = policy.grant.iter().find(|grant| grant.id() == MODEL_GRANT);
        let (index, grant, path) = match (own.map(|grant| &grant.kind), usable) {
            _ if self.model.is_empty() => return Ok((None, String::new())),
            (Some(GrantKind::Http(http)), _) if http.url_env.is_none() => {
                return Err(Error::new(format!("{name} could not find the grant `{MODEL_GRANT}`"))
                    .because("the grant has no `url_env`")
                    .remedy(format!("add url_env = \"{}\" to it", model::URL_VARIABLE)));
            }
            (Some(GrantKind::Http(_)), _) => {
                let index = usable.unwrap_or(0);
                (index, None, self.model[index].path.clone())
            }
            // A tunnel: the agent signs in by itself.
            (Some(_), _) => return Ok((None, String::new())),
            (None, Some(index)) => {
                let (grant, path) = self.model[index].grant(variables)?;
                (index, Some(grant), path.to_owned())
            }
            (None, None) => return Err(model::missing_key(name, &self.model)),
        };
        let model = self.model.swap_remove(index);
        self.env.extend(model.env);
        format::merge(&mut self.home, model.home);
        Ok((grant, path))
    }
}

fn in_home(path: &Path, context: &Context) -> PathBuf {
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
        let source = Route::follow(&target, checkout).ok().filter(|route| !route.inside)?.resolved;
        (source.is_file() || source.is_dir()).then_some((source, target))
    };
    targets.into_iter().filter_map(mount).collect()
}

/// Placeholders and their values.
struct Template([(&'static str, String); 5]);

impl Template {
    /// In one pass, so that no value is taken for a placeholder.
    fn text(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some(at) = text.find('{') {
            filled += &text[..at];
            let known = self.0.iter().find(|(name, _)| text[at..].starts_with(name));
            let (name, value) = known.map_or(("{", "{"), |(name, value)| (name, value));
            filled += value;
            text = &text[at + name.len()..];
        }
        filled + text
    }

    fn value(&self, value: &toml::Value) -> toml::Value {
        use toml::Value::{Array, String, Table};
        match value {
            String(text) => String(self.text(text)),
            Array(items) => Array(items.iter().map(|item| self.value(item)).collect()),
            Table(table) => {
                Table(table.iter().map(|(key, item)| (self.text(key), self.value(item))).collect())
            }
            other => other.clone(),
        }
    }

    /// Values are put in before the file is encoded, so any path stays a string.
    fn file(&self, name: &str, content: &toml::Value) -> Result<(PathBuf, Vec<u8>)> {
        let what = || format!("cannot encode {name}");
        let text = match self.value(content) {
            toml::Value::String(text) => text,
            table if name.ends_with(".toml") => toml::to_string(&table).with_context(what)?,
            table => serde_json::to_string_pretty(&table).with_context(what)?,
        };
        Ok((name.into(), text.into_bytes()))
    }
}
