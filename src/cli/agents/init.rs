//! `immure init`: a short policy for the project at hand.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use crate::base::{Context, ErrorKind, Result, ResultExt, text};
use crate::cli::{output, target};
use crate::policy::file::SettingsFile;
use crate::policy::preset::{self, Preset};
use crate::policy::{FILE_NAME, Policy, trust};

#[derive(clap::Args)]
pub struct Args {
    /// The preset that a bare `immure run` starts
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print the policy instead of writing it
    #[arg(long, conflicts_with = "json")]
    print: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// A file that shows a tool is in use, and that tool's download caches in the home.
const CACHES: [(&str, &[&str]); 9] = [
    ("Cargo.toml", &[".cargo/registry", ".cargo/git"]),
    ("package.json", &[".npm/_cacache"]),
    ("pnpm-lock.yaml", &[".local/share/pnpm/store"]),
    ("yarn.lock", &[".cache/yarn", ".yarn/berry/cache"]),
    ("pyproject.toml", &[".cache/uv", ".cache/pip"]),
    ("requirements.txt", &[".cache/uv", ".cache/pip"]),
    ("go.mod", &["go/pkg/mod"]),
    ("pom.xml", &[".m2/repository"]),
    ("build.gradle", &[".gradle/caches"]),
];

pub fn run(args: Args) -> Result<u8> {
    let checkout = target::checkout()?.root;
    let context = &Context::of_process();
    if let Some(agent) = &args.agent {
        Preset::find(agent, &checkout, context)?;
    }
    let draft = draft(&checkout, context.home()?, args.agent.as_deref());
    if args.print {
        return output::print(draft).map(|()| 0);
    }

    let path = checkout.join(FILE_NAME);
    match File::create_new(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(ErrorKind::Conflict
                .error(format!("{} exists already", path.display()))
                .remedy("edit it, or see a fresh one with `immure init --print`"));
        }
        file => (file.and_then(|mut file| file.write_all(draft.as_bytes())))
            .with_context(|| format!("cannot write {}", path.display()))?,
    }
    let file = SettingsFile::read(&path, &checkout)?;
    file.parse(Policy::check)?;
    trust::check_pin(&file, &text::sha256_hex(draft.as_bytes()))?;
    trust::record(&file, context)?;
    if args.json {
        let path = file.place.to_string_lossy();
        output::json(&json!({ "path": path, "sha256": file.sha256, "trusted": true }))?;
    } else {
        let path = text::escape(&file.place);
        output::print(format!("wrote and trusted {path}; after an edit, run `immure trust`\n"))?;
    }
    Ok(0)
}

/// Writes the starting policy. Every line that would grant something is commented out.
fn draft(checkout: &Path, home: &Path, agent: Option<&str>) -> String {
    let mut text = String::from(
        "# What a confined worker gets in this project. After an edit, run `immure trust`.\n\n",
    );
    let search = std::env::var_os("PATH").unwrap_or_default();
    let installed = (preset::BUILT_IN.iter().map(|(name, _)| *name))
        .find(|name| preset::which(Path::new(name), &search).is_some());
    let _ = match agent {
        Some(agent) => writeln!(text, "agent = \"{agent}\""),
        None => writeln!(text, "# agent = \"{}\"", installed.unwrap_or("claude")),
    };
    if checkout.join("package.json").exists() {
        text += "# Show a dev server inside on the host's loopback.\n# publish = [3000]\n";
    }

    text += "\n[filesystem]\n# Left out of the workspace, as untracked .env files and keys are.\n";
    text += "# hide = [\"fixtures/customers/**\"]\n";
    let mut caches: Vec<String> = (CACHES.iter())
        .filter(|(sign, _)| checkout.join(sign).exists())
        .flat_map(|(_, caches)| caches.iter().filter(|cache| home.join(cache).is_dir()))
        .map(|cache| format!("\"~/{cache}\""))
        .collect();
    caches.sort();
    caches.dedup();
    if caches.is_empty() {
        text += "# Host paths that the worker may read.\n# read = [\"~/datasets/small\"]\n";
    } else {
        text += "# Your package caches, for work offline. The worker can read every package in\n";
        text += "# them, and what it writes there is thrown away.\n";
        let _ = writeln!(text, "# scratch = [{}]", caches.join(", "));
    }

    text + r#"
[limits]
# A limit that you name is required: memory needs a systemd user session, or mode = "rlimit".
# memory = "4GiB"
# timeout = "2h"

# There is no network but what you grant. A run ends by naming the hosts that it was refused.
# [[grant]]
# id = "docs"
# kind = "tunnel"
# hosts = ["docs.example.com"]

# Downloads from the registries that your own tools use. `immure help grants` has more.
# [[grant]]
# id = "packages"
# kind = "packages"
"#
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_grants_nothing_and_each_suggestion_in_it_is_valid() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join(".npm/_cacache")).unwrap();
        std::fs::write(top.path().join("package.json"), "{}").unwrap();
        let text = draft(top.path(), top.path(), None);
        assert_eq!(Policy::from_toml(&text).unwrap(), Policy::default());

        let is_setting = |line: &&str| line.starts_with(|c: char| c == '[' || c.is_lowercase());
        let lines = text.lines().map(|line| line.trim_start_matches("# ")).filter(is_setting);
        let settings: Vec<_> = lines.filter(|line| !line.ends_with('.')).collect();
        let policy = Policy::from_toml(&settings.join("\n")).unwrap();
        assert_eq!(policy.filesystem.scratch, [Path::new("~/.npm/_cacache")]);
        assert_eq!((policy.publish.len(), policy.grant.len()), (1, 2));
    }
}
