//! Strict TOML whose errors point at their line.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};
use crate::text::{escape, shell_word};

/// The newest `version` of a policy or a preset that this immure reads.
const VERSION: i64 = 1;

/// A value that parses but cannot be used.
#[derive(Debug)]
pub struct Flaw {
    /// Table keys and array indices, from the top of the document.
    pub key: Vec<String>,
    pub error: Error,
}

impl Flaw {
    /// `key` is dotted, as in `filesystem.read.0`.
    pub fn at(key: &str, error: Error) -> Self {
        Self { key: key.split('.').map(str::to_owned).collect(), error }
    }
}

/// What is wrong with a document, and where.
#[derive(Debug)]
pub struct Fault {
    line: Option<(usize, String)>,
    error: Error,
}

impl Fault {
    fn new(text: &str, offset: Option<usize>, error: Error) -> Self {
        Self { line: offset.map(|offset| line_at(text, offset)), error }
    }

    /// The whole story, with the line quoted.
    pub fn explain(self, name: &str) -> Error {
        self.error.within(match self.line {
            Some((number, text)) => format!("{name} is not valid at line {number}: {text}"),
            None => format!("{name} is not valid"),
        })
    }

    /// Only the line's number, for a file that might be anything, a secret included.
    pub fn locate(self, name: &str) -> Error {
        Error::new(format!("{name} is not valid at line {}", self.line.map_or(1, |line| line.0)))
    }
}

/// The number and the beginning of the line that holds byte `offset`.
fn line_at(text: &str, offset: usize) -> (usize, String) {
    let before = &text.as_bytes()[..offset.min(text.trim_end().len())];
    let index = before.iter().filter(|&&byte| byte == b'\n').count();
    (index + 1, text.lines().nth(index).unwrap_or("").trim().chars().take(120).collect())
}

/// UTF-8, or the UTF-16 that PowerShell writes, without a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    let unreadable = |line| Fault {
        line,
        error: Error::new("the text is not UTF-8").remedy("save the file as UTF-8"),
    };
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .map(Cow::Owned)
            .map_err(|_| unreadable(None)),
        _ => Err(unreadable(None)),
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
                unreadable(Some(line_at(&String::from_utf8_lossy(rest), error.valid_up_to())))
            })
        }
    }
}

/// Reads `text` as a `T`, and has `check` judge the values.
pub fn parse<T: DeserializeOwned>(
    text: &str,
    check: impl FnOnce(&T) -> Result<(), Flaw>,
) -> Result<T, Fault> {
    let misread = |error: toml::de::Error| {
        let remedy = "correct that line; docs/policy.md and docs/agents.md list the keys";
        let offset = error.span().map(|span| span.start);
        Fault::new(text, offset, Error::new(error.message()).remedy(remedy))
    };
    let table = DeTable::parse(text).map_err(misread)?;
    // Before the keys, since a newer format explains any that are unknown.
    if let Some(version) = table.get_ref().get("version")
        && let Some(number) = version.get_ref().as_integer()
        && number.as_str().parse() != Ok(VERSION)
    {
        let error = Error::new(format!("this immure reads only version {VERSION}"))
            .remedy("upgrade immure");
        return Err(Fault::new(text, Some(version.span().start), error));
    }
    let value = T::deserialize(toml::de::Deserializer::from(table)).map_err(misread)?;
    check(&value).map_err(|flaw| Fault::new(text, offset_of(text, &flaw.key), flaw.error))?;
    Ok(value)
}

/// Where the longest prefix of `key` that the document has begins.
fn offset_of(text: &str, key: &[String]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in key {
        let next = match (value, step.parse::<usize>()) {
            (DeValue::Array(_), Ok(index)) => value.get(index),
            _ => value.get(step.as_str()),
        };
        let Some(next) = next else { break };
        (value, offset) = (next.get_ref(), Some(next.span().start));
    }
    offset
}

/// Every setting on a line of its own, so that neither comments nor layout can disguise one.
pub fn settings(text: &str) -> Vec<String> {
    fn flatten(prefix: &str, table: &toml::Table, lines: &mut Vec<String>) {
        for (key, value) in table {
            let key = format!("{prefix}{}", shell_word(key));
            match value {
                toml::Value::Table(inner) => flatten(&format!("{key}."), inner, lines),
                toml::Value::Array(items) if items.iter().any(toml::Value::is_table) => {
                    for (index, item) in items.iter().filter_map(toml::Value::as_table).enumerate()
                    {
                        flatten(&format!("{key}[{}].", index + 1), item, lines);
                    }
                }
                _ => lines.push(escape(format!("{key} = {}", serde_json::json!(value)))),
            }
        }
    }
    let mut lines = Vec::new();
    flatten("", &text.parse().unwrap_or_default(), &mut lines);
    lines
}
