//! Refuses values that parse but that no run could use.

use std::collections::HashMap;

use super::document::{self, InvalidValue};
use super::model::{Env, Filesystem, Limits, Policy};
use crate::base::{ErrorKind, Result, Size};

/// The most entries in any one list.
const MAX_LIST: usize = 1024;
/// The lowest pids limit: init, the worker and the engine's own processes.
const MIN_PIDS: u32 = 4;
/// The kernel's `PID_MAX_LIMIT`.
const MAX_PIDS: u32 = 1 << 22;
/// The lowest memory limit. Less is nearly always a number that lacks its unit.
const MIN_MEMORY: Size = Size(4 << 20);

pub fn require(holds: bool, key: &str, what: &str, remedy: &str) -> Result<(), InvalidValue> {
    if holds {
        Ok(())
    } else {
        Err(InvalidValue::at(key, ErrorKind::InvalidInput.error(what).remedy(remedy)))
    }
}

fn bounded(key: &str, length: usize) -> Result<(), InvalidValue> {
    let what = format!("{key} has more than {MAX_LIST} entries");
    require(length <= MAX_LIST, key, &what, "shorten the list")
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace())
}

impl Policy {
    /// Parses and validates. Paths stay as they are written.
    pub fn from_toml(text: &str) -> Result<Self> {
        document::parse(text.strip_prefix('\u{feff}').unwrap_or(text), Self::check)
            .map_err(|fault| fault.explain("the policy"))
    }

    pub fn validate(&self) -> Result<()> {
        self.check().map_err(|flaw| flaw.error)
    }

    pub(crate) fn check(&self) -> Result<(), InvalidValue> {
        for (key, name) in [
            ("image", &self.image),
            ("agent", &self.agent),
            ("user", &self.user),
            ("workdir", &self.workdir),
            ("build.target", &self.build.target),
        ] {
            let Some(name) = name else { continue };
            require(
                !name.is_empty() && !name.starts_with('-') && !name.contains(char::is_control),
                key,
                &format!("`{name}` names no {key}"),
                "give a name that is not empty and does not begin with `-`",
            )?;
        }
        for (key, path) in
            [("workspace_from", &self.workspace_from), ("workspace_at", &self.workspace_at)]
        {
            let Some(path) = path else { continue };
            let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
            require(
                path.starts_with('/')
                    && names
                        .first()
                        .is_some_and(|top| !["proc", "sys", "dev", "etc", "immure"].contains(top))
                    && !names
                        .iter()
                        .any(|name| [".", ".."].contains(name) || name.contains(char::is_control)),
                key,
                &format!("`{path}` cannot be the workspace"),
                "give an absolute path without `..`, such as /testbed, and not a system directory",
            )?;
        }
        bounded("setup", self.setup.len())?;
        bounded("build.args", self.build.args.len())?;
        let mut texts = self.setup.iter().chain(self.build.args.values());
        require(
            !texts.any(|text| text.contains('\0')),
            "setup",
            "a command or an ARG has a NUL in it",
            "remove it",
        )?;
        for name in self.build.args.keys() {
            let (key, what) =
                (format!("build.args.{name}"), format!("`{name}` is not the name of an ARG"));
            require(is_variable_name(name), &key, &what, "write NAME=VALUE")?;
        }
        bounded("publish", self.publish.len())?;
        self.filesystem.check()?;
        self.env.check()?;
        self.limits.check()?;

        bounded("grant", self.grant.len())?;
        for (index, grant) in self.grant.iter().enumerate() {
            let key = format!("grant.{index}");
            grant.validate().map_err(|error| InvalidValue::at(&key, error.remedy("correct it")))?;
            // The same `--allow` twice is one grant.
            let mut others = self.grant[..index].iter().filter(|other| *other != grant);
            if let Some(shared) = others.find_map(|other| grant.clash(other)) {
                let error = ErrorKind::InvalidInput.error(format!("two grants have {shared}"));
                return Err(InvalidValue::at(&key, error.remedy("give each grant its own")));
            }
        }
        Ok(())
    }
}

impl Filesystem {
    fn check(&self) -> Result<(), InvalidValue> {
        let mut access = HashMap::new();
        for (list, paths) in
            [("read", &self.read), ("write", &self.write), ("scratch", &self.scratch)]
        {
            bounded(&format!("filesystem.{list}"), paths.len())?;
            for (index, path) in paths.iter().enumerate() {
                let key = format!("filesystem.{list}.{index}");
                let bytes = path.as_os_str().as_encoded_bytes();
                let what = format!("a path to {list} is empty or has a NUL in it");
                require(!bytes.is_empty() && !bytes.contains(&0), &key, &what, "remove it")?;
                let first = *access.entry(path).or_insert(list);
                let what = format!("{} is given both to {first} and to {list}", path.display());
                require(first == list, &key, &what, "keep one of the two")?;
            }
        }
        for (list, globs) in [("hide", &self.hide), ("include", &self.include)] {
            bounded(&format!("filesystem.{list}"), globs.len())?;
            for (index, glob) in globs.iter().enumerate() {
                let key = format!("filesystem.{list}.{index}");
                super::glob::parse(glob).map_err(|error| InvalidValue::at(&key, error))?;
            }
        }
        Ok(())
    }
}

impl Env {
    fn check(&self) -> Result<(), InvalidValue> {
        bounded("env.pass", self.pass.len())?;
        bounded("env.set", self.set.len())?;
        let passed = self.pass.iter().enumerate().map(|(at, name)| (format!("pass.{at}"), name));
        for (key, name) in passed.chain(self.set.keys().map(|name| (format!("set.{name}"), name))) {
            require(
                is_variable_name(name) && !name.contains('*'),
                &format!("env.{key}"),
                &format!("`{name}` is not the name of a variable"),
                "name each variable in full; values go under [env.set]",
            )?;
        }
        for (name, value) in &self.set {
            let key = format!("env.set.{name}");
            require(!value.contains('\0'), &key, &format!("{name} has a NUL in it"), "remove it")?;
            let what = format!("{name} is both passed from the host and set");
            require(!self.pass.contains(name), &key, &what, "keep one of the two")?;
        }
        Ok(())
    }
}

impl Limits {
    fn check(&self) -> Result<(), InvalidValue> {
        require(
            self.memory.is_none_or(|memory| memory >= MIN_MEMORY),
            "limits.memory",
            &format!("the memory limit is below {MIN_MEMORY}"),
            "give a size with its unit, like 512MiB",
        )?;
        require(
            self.pids.is_none_or(|pids| (MIN_PIDS..=MAX_PIDS).contains(&pids)),
            "limits.pids",
            "the limit on pids is out of range",
            &format!("give a number from {MIN_PIDS} to {MAX_PIDS}"),
        )?;
        require(
            self.cpus.is_none_or(|cpus| (0.01..=65536.0).contains(&cpus)),
            "limits.cpus",
            "the limit on cpus is out of range",
            "give a number of processors from 0.01 to 65536, like 1.5",
        )?;
        // Other tools read 0 as "no limit", and so does tmpfs.
        let zeros = [
            ("disk", self.disk == Some(Size(0))),
            ("tmp", self.tmp == Some(Size(0))),
            ("timeout", self.timeout.is_some_and(|timeout| timeout.0.is_zero())),
        ];
        zeros.into_iter().try_for_each(|(name, zero)| {
            let remedy = "give a larger value, or leave it out for the default";
            require(!zero, &format!("limits.{name}"), &format!("the {name} limit is 0"), remedy)
        })
    }
}
