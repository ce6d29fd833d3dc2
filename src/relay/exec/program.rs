//! A program of the host, found once when its grant is given, and never in the worker's reach.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::wire::CallReply;
use crate::base::{ErrorKind, Result};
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

pub struct Program {
    /// Its path with every symlink resolved, so that none can be swapped later.
    pub real: PathBuf,
    /// Its `argv[0]`, by which some programs choose what to be.
    pub name: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    redactor: Redactor,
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

    /// Finds a credential's command. It gets the user's whole environment, as a password manager
    /// needs.
    pub fn for_credential(config: &Config, argv: &[String]) -> Result<Self> {
        Self::find(config, argv, config.context.variables().clone().into_iter())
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
            return Err(ErrorKind::Denied
                .error(format!("{} is not safe to run on the host", path.display()))
                .because("it is in the checkout, or where the worker can write")
                .remedy("review it, copy it elsewhere, and name the copy"));
        }
        let real = real.ok_or_else(|| {
            ErrorKind::NotFound.error(format!("{} is no executable file", name.display()))
        })?;
        let with_safe_path = |(name, value): (OsString, OsString)| match name == "PATH" {
            true => (name, std::env::join_paths(safe_dirs(config, &value)).unwrap_or_default()),
            false => (name, value),
        };
        let environment = environment.map(with_safe_path).collect();
        Ok(Self { real, name, environment, redactor: Redactor::default() })
    }

    pub fn redact(&self, reply: CallReply) -> CallReply {
        let redact = |text: Vec<u8>| self.redactor.redact(&text).unwrap_or(text);
        CallReply {
            status: reply.status,
            stdout: redact(reply.stdout),
            stderr: redact(reply.stderr),
        }
    }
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

fn is_hostile(config: &Config, path: &Path) -> bool {
    passes_through(path, &config.checkout) || writable_by_worker(config, path)
}
