//! The lock and the advisories of `toolroot/`, which are part of the executable.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::base::{ErrorKind, Result};
use crate::record::Tool;

/// The one build of a tool that `install` accepts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub tool: Tool,
    arch: String,
    pub version: String,
    pub build: String,
    pub sha256: String,
    #[serde(default)]
    pub with: Vec<String>,
}

/// A known flaw, and why it cannot be reached, if it cannot.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Advisory {
    pub id: String,
    tool: Tool,
    pub fixed_in: String,
    pub flaw: String,
    pub handled: Option<String>,
}

#[derive(Deserialize)]
struct Lock {
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Advisories {
    advisory: Vec<Advisory>,
}

static LOCK: LazyLock<Lock> =
    LazyLock::new(|| toml::from_str(include_str!("../../toolroot/lock.toml")).expect("tested"));
static ADVISORIES: LazyLock<Advisories> = LazyLock::new(|| {
    toml::from_str(include_str!("../../toolroot/advisories.toml")).expect("tested")
});

pub fn locked(tool: Tool) -> Option<&'static Package> {
    let here = |package: &&Package| package.tool == tool && package.arch == std::env::consts::ARCH;
    LOCK.package.iter().find(here)
}

/// The advisories whose range holds this version.
pub fn advisories(tool: Tool, version: &str) -> impl Iterator<Item = &'static Advisory> {
    let version = numbers(version);
    let applies = move |known: &&Advisory| known.tool == tool && version < numbers(&known.fixed_in);
    ADVISORIES.advisory.iter().filter(applies)
}

pub fn refuse_flawed(tool: Tool, version: &str) -> Result<()> {
    let Some(known) = advisories(tool, version).find(|known| known.handled.is_none()) else {
        return Ok(());
    };
    Err(ErrorKind::Denied
        .error(format!("{tool} {version} has a known flaw"))
        .because(format!("{}: {}", known.id, known.flaw))
        .remedy(format!("get {} or newer, then: immure toolroot adopt {tool}", known.fixed_in)))
}

/// The version in the output of `--version`, if that is the output of `tool`.
pub fn parse_version(tool: Tool, output: &str) -> Option<String> {
    let name = if tool == Tool::Bwrap { "bubblewrap".to_owned() } else { tool.to_string() };
    let mut words = output.lines().next()?.split_whitespace();
    let word = words.next().filter(|first| *first == name).and(words.find(|w| *w != "version"))?;
    // gVisor's releases are dates: "release-20240729.0", or "0.0~20240729.0" in Debian.
    let version = word.trim_start_matches("release-").trim_start_matches("0.0~");
    (!numbers(version).is_empty()).then(|| version.to_owned())
}

/// The leading numbers, without trailing zeros, so that 1.28 equals 1.28.0.
fn numbers(version: &str) -> Vec<u64> {
    let dotted = version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or("");
    let mut numbers: Vec<u64> = dotted.split('.').map_while(|part| part.parse().ok()).collect();
    while numbers.pop_if(|last| *last == 0).is_some() {}
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_locked_package_has_an_unhandled_advisory() {
        assert_eq!(LOCK.package.len(), 3);
        for package in &LOCK.package {
            assert_eq!(refuse_flawed(package.tool, &package.version), Ok(()));
        }
    }

    #[test]
    fn versions_compare_as_numbers() {
        for (version, refused) in
            [("0.9.0", true), ("0.11.1", true), ("0.12", false), ("1.0", false)]
        {
            assert_eq!(refuse_flawed(Tool::Bwrap, version).is_err(), refused, "{version}");
        }
        assert_eq!(advisories(Tool::Crun, "1.27").count(), 1);
        assert_eq!(advisories(Tool::Crun, "1.28").count(), 0);
    }

    #[test]
    fn a_version_is_read_only_from_the_tool_that_was_asked_for() {
        for (tool, output, version) in [
            (Tool::Crun, "crun version 1.27\ncommit: a7", Some("1.27")),
            (Tool::Bwrap, "bubblewrap 0.12.0\n", Some("0.12.0")),
            (Tool::Runsc, "runsc version 0.0~20240729.0\n", Some("20240729.0")),
            (Tool::Runsc, "runsc version release-20250106.0\n", Some("20250106.0")),
            (Tool::Crun, "runc version 1.4.1\n", None),
            (Tool::Crun, "crun version UNKNOWN\n", None),
            (Tool::Crun, "", None),
        ] {
            assert_eq!(parse_version(tool, output).as_deref(), version, "{output}");
        }
    }
}
