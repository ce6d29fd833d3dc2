//! A program of the host, found once when its grant is given, and never in the worker's reach.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Error, ErrorKind, Result};
use crate::host::authorities;
use crate::host::paths::{is_executable, search_path};
use crate::host::route::passes_through;
use crate::policy::grant::ExecGrant;
use crate::relay::config::{Config, Variables, writable_by_worker};
use crate::relay::redact::{Redactor, is_secret_name};

/// Programs that run the file or directory which they are given.
const RUNNERS: [&str; 18] = [
    "sh", "bash", "dash", "zsh", "ksh", "fish", "env", "python", "node", "deno", "bun", "perl",
    "ruby", "php", "lua", "java", "make", "busybox",
];

/// Programs that find or build a package, and run it.
const LAUNCHERS: [&str; 15] = [
    "npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "tsx", "ts-node", "uv", "uvx", "pipx", "poetry",
    "go", "cargo", "dotnet",
];
/// Variables that name code to load.
const LOADERS: [&str; 9] = [
    "BASH_ENV",
    "CLASSPATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONPATH",
    "RUBYLIB",
];
const COMMON_VARIABLES: [&str; 12] = [
    "HOME",
    "LANG",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
];

#[derive(Clone)]
pub struct Program {
    /// Its path with every symlink resolved, so that none can be swapped later.
    pub real: PathBuf,
    /// Its `argv[0]`, by which some programs choose what to be.
    pub name: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    /// Default: an empty directory.
    pub cwd: Option<PathBuf>,
    pub redactor: Redactor,
}

impl Program {
    pub fn for_grant(config: &Config, grant: &ExecGrant, variables: &Variables) -> Result<Self> {
        let named =
            grant.env.iter().map(|name| Ok((name, variables.require(name, &config.context)?)));
        let named: Vec<_> = named.collect::<Result<_>>()?;
        let secrets = named.iter().filter(|(name, _)| is_secret_name(name));
        let redactor = Redactor::new(secrets.map(|(_, value)| value.as_bytes().into()));
        let environment = named.into_iter().map(|(name, value)| (name.into(), value.into()));
        Ok(Self { redactor, ..Self::find(config, &grant.argv, environment)? })
    }

    /// Finds a program that runs as if the user had typed it, with their whole environment.
    pub fn as_user(config: &Config, argv: &[impl AsRef<str>]) -> Result<Self> {
        let argv = Vec::from_iter(argv.iter().map(|word| word.as_ref().to_owned()));
        let (variables, redactor) =
            (config.context.variables(), Redactor::new(user_secrets(config)));
        Ok(Self { redactor, ..Self::find(config, &argv, variables.clone().into_iter())? })
    }

    /// Finds a server that gets `variables`, and of the user's only those that programs commonly need.
    pub fn for_server(
        config: &Config,
        argv: &[String],
        variables: BTreeMap<String, String>,
        cwd: Option<PathBuf>,
    ) -> Result<Self> {
        let loaded = variables
            .iter()
            .filter(|(name, _)| LOADERS.contains(&name.as_str()))
            .flat_map(|(_, value)| value.split([':', ' ']));
        let words =
            Vec::from_iter(argv.iter().flat_map(|arg| {
                arg.split(|c: char| c.is_whitespace() || "\"';&|()<>".contains(c))
            }));
        // A launcher's package may be given a directory as data. Any other path there may be code.
        let is_plain = !is_runner(argv[0].as_ref())
            && !words.iter().skip(1).any(|word| is_runner(word.as_ref()) || is_launcher(word));
        let named = words
            .iter()
            .filter_map(|word| path_in(word))
            .filter(|path| !is_plain || (is_launcher(&argv[0]) && !path.is_dir()));
        let to_launch = launched(argv).iter().filter_map(|arg| path_in(arg));
        let mut code =
            loaded.filter_map(path_in).chain(cwd.as_deref()).chain(to_launch).chain(named);
        if let Some(path) = code.find(|path| is_hostile(config, path)) {
            return Err(not_safe(path));
        }
        let in_arguments = words.windows(2).map(|pair| {
            let flag = Some(pair[0]).filter(|word| {
                *word == "Bearer"
                    || word.ends_with(':')
                    || (word.starts_with('-') && !word.contains('='))
            });
            pair[1]
                .split_once('=')
                .filter(|(name, _)| !name.contains('/'))
                .unwrap_or((flag.unwrap_or_default(), pair[1]))
        });
        let settings = variables
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .chain(in_arguments);
        let redactor = Redactor::new(
            settings
                .flat_map(secrets_in)
                .map(|secret| secret.as_bytes().into())
                .chain(user_secrets(config)),
        );
        let common = COMMON_VARIABLES
            .iter()
            .chain(&authorities::VARIABLES)
            .filter_map(|name| Some((name.into(), config.context.variable(name)?.into())));
        let environment =
            common.chain(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        Ok(Self { redactor, cwd, ..Self::find(config, argv, environment)? })
    }

    /// Sets an environment variable.
    pub fn with(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    fn find(
        config: &Config,
        argv: &[String],
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let (program, args) =
            argv.split_first().ok_or_else(|| ErrorKind::InvalidInput.error("`argv` is empty"))?;
        let name = locate(config, program)?;
        let real = name.canonicalize().ok().filter(|real| is_executable(real));
        let given = args.iter().filter(|_| is_runner(&name)).filter_map(|arg| path_in(arg));
        if let Some(path) = given.chain([&*name]).find(|path| is_hostile(config, path)) {
            return Err(not_safe(path));
        }
        let real = real.ok_or_else(|| {
            ErrorKind::NotFound.error(format!("{} is no executable file", name.display()))
        })?;
        let with_safe_path = |(name, value): (OsString, OsString)| match name == "PATH" {
            true => (name, std::env::join_paths(safe_dirs(config, &value)).unwrap_or_default()),
            false => (name, value),
        };
        let environment = environment.map(with_safe_path).collect();
        Ok(Self { real, name, environment, cwd: None, redactor: Redactor::default() })
    }
}

fn not_safe(path: &Path) -> Error {
    ErrorKind::Denied
        .error(format!("{} is not safe to run on the host", path.display()))
        .because("it is in the checkout, or where the worker can write")
        .remedy("review it, copy it elsewhere, and name the copy")
}

/// The secrets among the user's environment variables.
fn user_secrets(config: &Config) -> impl Iterator<Item = Arc<[u8]>> {
    let variables = config
        .context
        .variables()
        .iter()
        .filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    variables.flat_map(secrets_in).map(|secret| secret.as_bytes().into())
}

/// What is secret in a variable, or in an argument with the flag before it.
fn secrets_in<'a>((name, value): (&str, &'a str)) -> impl Iterator<Item = &'a str> + use<'a> {
    let is_marked = (is_secret_name(name) && !name.contains("AUTHOR_"))
        || name == "Bearer"
        || name.ends_with("_PAT");
    let login =
        value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    let in_url = login.and_then(|(login, _)| login.rsplit(':').next());
    Some(value).filter(|_| is_marked && !value.starts_with('/')).into_iter().chain(in_url)
}

fn is_launcher(program: &str) -> bool {
    LAUNCHERS.contains(&program.rsplit('/').next().unwrap_or_default())
}

/// The arguments that tell a launcher such as `npx` what to run. The rest go to that program.
fn launched(argv: &[String]) -> &[String] {
    let Some((_, args)) = argv.split_first().filter(|(name, _)| is_launcher(name)) else {
        return &[];
    };
    let takes_value = |word: &String| {
        word.starts_with('-')
            && !word.contains('=')
            && !["-y", "--yes", "-q", "--"].contains(&word.as_str())
    };
    let is_name = |at: &usize| {
        !takes_value(&argv[*at])
            && !args[*at].starts_with('-')
            && !["run", "exec", "dlx", "tool", "x"].contains(&args[*at].as_str())
    };
    (0..args.len()).find(is_name).map_or(args, |at| &args[..=at])
}

fn locate(config: &Config, program: &str) -> Result<PathBuf> {
    if program.contains('/') {
        return Some(config.context.expand_home(Path::new(program))?)
            .filter(|path| path.is_absolute())
            .ok_or_else(|| {
                ErrorKind::InvalidInput
                    .error(format!("the program `{program}` is a relative path"))
                    .remedy("name a program on PATH, or an absolute path outside the checkout")
            });
    }
    let search = config.context.variable("PATH").unwrap_or_default();
    let mut found = search_path(search, program.as_ref());
    let found = found.find(|file| file.parent().is_some_and(|dir| !is_hostile(config, dir)));
    found.ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("the host has no program `{program}`"))
            .because("it is not on PATH, leaving out the checkout and what the worker can write")
            .remedy("install it, or give its absolute path")
    })
}

fn safe_dirs(config: &Config, path: &OsString) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(path).filter(|dir| dir.is_absolute() && !is_hostile(config, dir))
}

fn is_runner(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    RUNNERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The absolute path in `/path`, `-C/path`, `--option=/path` or `NAME=/path`.
fn path_in(arg: &str) -> Option<&Path> {
    let (before, path) = arg.split_at(arg.find('/')?);
    let is_one_word = !before.contains(char::is_whitespace);
    let introduces = before.is_empty() || before.starts_with('-') || before.ends_with('=');
    (is_one_word && introduces).then_some(path.as_ref())
}

/// Whether the worker may have written `path`, now or in work that was applied.
pub fn is_hostile(config: &Config, path: &Path) -> bool {
    passes_through(path, &config.checkout) || writable_by_worker(config, path)
}
