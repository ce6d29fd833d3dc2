//! Finds what a Dockerfile starts from and what it reads of its context. podman does all the rest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use parse_dockerfile::{Flag, Instruction, Source};

use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::Build;

/// The most of a Dockerfile, an ignore file or a devcontainer.json that is read.
pub const MAX_FILE: u64 = 1 << 20;

pub struct Dockerfile {
    text: String,
    /// The images that it names, each with its place in the text.
    bases: Vec<(Range<usize>, String)>,
    /// Directories and files of the context. They cover at least all that it reads.
    pub sources: Vec<PathBuf>,
}

impl Dockerfile {
    pub fn parse(text: &str, build: &Build) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let parsed = parse_dockerfile::parse(&text).map_err(|cause| {
            ErrorKind::InvalidInput.error(cause.to_string()).remedy("correct the Dockerfile")
        })?;
        let mut args = BTreeMap::new();
        for word in parsed.global_args().flat_map(|arg| arg.arguments.value.split_whitespace()) {
            let (name, default) = word.split_once('=').unwrap_or((word, ""));
            let value = build.args.get(name).cloned().map_or_else(|| expand(default, &args), Ok)?;
            args.insert(name, value);
        }
        let (mut named, mut sources) = (Vec::new(), Vec::new());
        let flag = |flags: &[Flag], name: &str| {
            let values = flags
                .iter()
                .filter(|flag| flag.name.value == name)
                .filter_map(|flag| flag.value.as_ref());
            Vec::from_iter(values.map(|value| (value.span.clone(), value.value.to_string())))
        };
        let mut stages = vec!["scratch".to_owned()];
        for stage in parsed.stages() {
            let mut own = vec![(stage.from.image.span.clone(), stage.from.image.value.to_string())];
            for instruction in stage.instructions {
                let (options, paths) = match instruction {
                    Instruction::Copy(copy) => (&copy.options[..], &copy.src[..]),
                    Instruction::Add(add) => (&add.options[..], &add.src[..]),
                    Instruction::Run(run) => (&run.options[..], &[][..]),
                    Instruction::Onbuild(_) => {
                        sources.push(PathBuf::new());
                        continue;
                    }
                    _ => continue,
                };
                let from = flag(options, "from");
                let paths = paths.iter().filter_map(|path| {
                    if let Source::Path(path) = path { Some(&*path.value) } else { None }
                });
                sources.extend(paths.filter(|_| from.is_empty()).map(fixed_part));
                own.extend(from);
                for (span, mount) in flag(options, "mount") {
                    let key = |keys: &[&str]| {
                        mount
                            .split(',')
                            .filter_map(|pair| pair.split_once('='))
                            .find(|(key, _)| keys.contains(key))
                            .map(|(_, value)| value)
                    };
                    match (key(&["from"]), text[span.clone()].find("from=")) {
                        (Some(from), Some(at)) => own.push((
                            span.start + at + 5..span.start + at + 5 + from.len(),
                            from.into(),
                        )),
                        _ if key(&["type"]).is_none_or(|kind| kind == "bind") => {
                            sources.push(fixed_part(key(&["source", "src"]).unwrap_or(".")))
                        }
                        _ => {}
                    }
                }
            }
            for (span, name) in own {
                let name = expand(&name, &args)?;
                let is_stage = stages.contains(&name.to_lowercase()) || name.parse::<u16>().is_ok();
                named.extend(
                    (!is_stage && text.get(span.clone()).is_some()).then_some((span, name)),
                );
            }
            let name = stage.from.as_.as_ref().map(|(_, name)| name.value.to_lowercase());
            if name.is_some() && name == build.target.as_ref().map(|target| target.to_lowercase()) {
                break;
            }
            stages.extend(name);
        }
        named.sort_by_key(|(span, _)| span.start);
        Ok(Self { bases: named, sources, text: text.clone() })
    }

    /// The text, with the id that `resolve` gives in the place of each image's name.
    pub fn pinned(&self, mut resolve: impl FnMut(&str) -> Result<String>) -> Result<String> {
        let mut text = self.text.clone();
        for (span, name) in self.bases.iter().rev() {
            text.replace_range(span.clone(), &resolve(name)?);
        }
        Ok(text)
    }
}

/// The start of a path that has no wildcard or variable in it.
fn fixed_part(path: &str) -> PathBuf {
    let parts = Path::new(path)
        .components()
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir));
    let is_fixed = |part: &Component| {
        !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '$', '\\', '"', '\''])
    };
    if path.contains("..") { PathBuf::new() } else { parts.take_while(is_fixed).collect() }
}

/// Replaces `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`, and drops quotes.
fn expand(text: &str, args: &BTreeMap<&str, String>) -> Result<String> {
    let variable = regex::Regex::new(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})")
        .context("invalid pattern")?;
    let expanded = variable.replace_all(text, |found: &regex::Captures| {
        let group = |at| found.get(at).map(|group| group.as_str());
        let value = args.get(group(1).or(group(2)).unwrap_or_default()).map_or("", String::as_str);
        match (group(3), value.is_empty()) {
            (Some("-"), true) | (Some("+"), false) => group(4).unwrap_or_default().to_owned(),
            _ => value.to_owned(),
        }
    });
    Ok(expanded.replace(['"', '\''], ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_told_from_stages_and_every_read_of_the_context_is_covered() {
        let text = "ARG V=\"1\"\r\nARG BASE=node:${V}\nARG UNSET\nFROM $BASE AS node\nCOPY a/b*.json ./c /x/\n\
            RUN --mount=type=bind,source=d,target=/d --mount=type=cache,target=/c --mount=from=tool,target=/t true\n\
            from ${UNSET:-debian} as Last\nCOPY --from=node /e /e\nCOPY --from=uv:1 /f /f\nCOPY --from=0 /g /g\nFROM unused\n";
        let build = Build {
            args: [("V".into(), "22".into())].into(),
            target: Some("last".into()),
            context: None,
        };
        let file = Dockerfile::parse(text, &build).unwrap();
        assert_eq!(file.sources, ["a", "c", "d"].map(PathBuf::from));
        let pinned = file.pinned(|name| Ok(format!("<{name}>"))).unwrap();
        let replaced = Vec::from_iter(pinned.split(['<', '>']).skip(1).step_by(2));
        assert_eq!(replaced, ["node:22", "tool", "debian", "uv:1"]);
        assert!(pinned.contains("--mount=from=<tool>,target") && pinned.contains("--from=node "));
    }
}
