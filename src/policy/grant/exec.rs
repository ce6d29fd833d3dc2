//! The template of an `exec` grant, and how a worker's values fill it.

use std::collections::BTreeMap;

use regex::Regex;

use super::names::{check_variable, is_identifier};
use super::table::GrantTable;
use super::terms::Terms;
use crate::base::{Result, Span, text};

#[derive(Debug, Clone, PartialEq)]
pub struct ExecGrant {
    pub argv: Vec<String>,
    /// For each `{name}` in `argv`, the pattern that the whole value must match.
    pub params: BTreeMap<String, String>,
    pub env: Vec<String>,
    pub timeout: Option<Span>,
}

impl Terms for ExecGrant {
    fn take(table: &mut GrantTable) -> Result<Self, String> {
        Ok(Self {
            argv: table.argv.take().ok_or("`argv` is missing")?,
            params: table.params.take().unwrap_or_default(),
            env: table.env.take().unwrap_or_default(),
            timeout: table.timeout.take(),
        })
    }

    fn put(&self, table: &mut GrantTable) {
        let Self { argv, params, env, timeout } = self.clone();
        (table.argv, table.params, table.env) = (Some(argv), Some(params), Some(env));
        table.timeout = timeout;
    }

    fn check(&self) -> Result<(), String> {
        self.env.iter().try_for_each(|name| check_variable(name))?;
        let (program, args) = self.argv.split_first().ok_or("`argv` is empty")?;
        if self.argv.iter().any(|arg| arg.contains('\0')) {
            return Err("`argv` holds a NUL".into());
        }
        for name in self.params.keys() {
            let slot = format!("{{{name}}}");
            if !is_identifier(name) {
                return Err(format!("`{name}` is not a name for a parameter"));
            }
            if program.contains(&slot) {
                return Err("the program cannot be a parameter".into());
            }
            if !args.iter().any(|arg| arg.contains(&slot)) {
                return Err(format!("no argument holds {slot}"));
            }
        }
        self.patterns().map(drop)
    }

    fn scope(&self) -> String {
        let words: Vec<_> = self.argv.iter().map(text::shell_word).collect();
        let params = self.params.iter().map(|(name, pattern)| format!(", {name}=/{pattern}/"));
        words.join(" ") + &params.collect::<String>()
    }

    fn variables(&self) -> Vec<&String> {
        self.env.iter().collect()
    }
}

impl ExecGrant {
    /// The compiled patterns, in the order of `params`.
    pub fn patterns(&self) -> Result<Vec<Regex>, String> {
        // Compiled alone first, or `a)|(b` would step out of the anchors.
        let compile = |(name, pattern): (&String, &String)| {
            Regex::new(pattern)
                .and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")))
                .map_err(|error| format!("the pattern of `{name}` is invalid: {error}"))
        };
        self.params.iter().map(compile).collect()
    }

    /// Fills in the arguments after the program, or says why `values` do not fit.
    pub fn fill(
        &self,
        patterns: &[Regex],
        values: &BTreeMap<String, String>,
    ) -> Result<Vec<String>, String> {
        if let Some(name) = values.keys().find(|name| !self.params.contains_key(*name)) {
            return Err(format!("it has no parameter `{name}`"));
        }
        for ((name, source), pattern) in self.params.iter().zip(patterns) {
            let value = values.get(name).ok_or_else(|| format!("`{name}` is missing"))?;
            if value.contains('\0') || !pattern.is_match(value) {
                return Err(format!("`{name}` must match {source}"));
            }
        }
        let mut options_ended = false;
        let fill_one = |template: &String| {
            let arg = substitute(template, values);
            if arg.starts_with('-') && !template.starts_with('-') && !options_ended {
                return Err("a value that starts with `-` would be read as an option".into());
            }
            options_ended |= template == "--";
            Ok(arg)
        };
        self.argv.iter().skip(1).map(fill_one).collect()
    }
}

/// Replaces each `{name}` in one pass, so that a value which looks like a parameter is left alone.
fn substitute(template: &str, values: &BTreeMap<String, String>) -> String {
    let mut pieces = template.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((values.get(name)?, rest))) {
            Some((value, rest)) => filled.extend([value, rest]),
            None => filled.extend(["{", piece]),
        }
    }
    filled
}
