//! Strict TOML whose errors point at their line.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::strict::Strict;
use crate::base::text::{escape, shell_word};
use crate::base::{Error, ErrorKind, Result};

/// The newest `version` of a policy or a preset that this immure reads.
const VERSION: i64 = 1;

/// A value that parses but cannot be used.
#[derive(Debug)]
pub struct InvalidValue {
    /// Table keys and array indices, from the top of the document.
    pub key: Vec<String>,
    pub error: Error,
}

impl InvalidValue {
    /// `key` is dotted, as in `filesystem.read.0`.
    pub fn at(key: &str, error: Error) -> Self {
        Self { key: key.split('.').map(str::to_owned).collect(), error }
    }
}

/// What is wrong with a document, and where.
#[derive(Debug)]
pub struct DocumentError {
    line: Option<(usize, String)>,
    error: Error,
}

impl DocumentError {
    fn new(text: &str, offset: Option<usize>, error: Error) -> Self {
        Self { line: offset.map(|offset| line_at(text, offset)), error }
    }

    /// Makes the error message, with the faulty line quoted.
    pub fn explain(self, name: &str) -> Error {
        self.error.within(match self.line {
            Some((number, text)) => format!("{name} is not valid at line {number}: {text}"),
            None => format!("{name} is not valid"),
        })
    }

    /// Makes an error with only the line's number, for a file that might hold a secret.
    pub fn locate(self, name: &str) -> Error {
        ErrorKind::InvalidInput
            .error(format!("{name} is not valid at line {}", self.line.map_or(1, |line| line.0)))
    }
}

/// The number and the beginning of the line that holds byte `offset`.
fn line_at(text: &str, offset: usize) -> (usize, String) {
    let before = &text.as_bytes()[..offset.min(text.trim_end().len())];
    let index = before.iter().filter(|&&byte| byte == b'\n').count();
    (index + 1, text.lines().nth(index).unwrap_or("").trim().chars().take(120).collect())
}

/// Decodes UTF-8, or the encoding that a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DocumentError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        (text, ..) => {
            let error = ErrorKind::InvalidInput
                .error("the text is not UTF-8")
                .remedy("save the file as UTF-8");
            Err(DocumentError::new(&text, text.find(['\u{fffd}', '\0']), error))
        }
    }
}

/// Suggests a remedy for common mistakes that the parser's own message does not explain.
fn advice(message: &str, line: &str) -> String {
    let wants_a_list = message.contains("expected a sequence");
    let is_invisible = |c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}');
    if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        "replace the curly quotes with straight ones".into()
    } else if let Some(space) = line.chars().find(|c| is_invisible(*c)) {
        format!("replace the invisible U+{:04X} with a plain space", u32::from(space))
    } else if wants_a_list && line.starts_with('[') {
        format!("double the brackets: [{line}]")
    } else if wants_a_list {
        "write a list, in square brackets".into()
    } else if message.starts_with("invalid type: string") && message.ends_with(char::is_numeric) {
        "write a number, without quotes".into()
    } else {
        "correct that line; for the keys, run: immure help policy (or agents, for a preset)".into()
    }
}

/// Parses `text` as a `T`, and has `check` validate the values.
pub fn parse<T: DeserializeOwned>(
    text: &str,
    check: impl FnOnce(&T) -> Result<(), InvalidValue>,
) -> Result<T, DocumentError> {
    let misread = |error: toml::de::Error| {
        let offset = error.span().map(|span| span.start);
        let line = offset.map(|offset| line_at(text, offset).1).unwrap_or_default();
        DocumentError::new(
            text,
            offset,
            ErrorKind::InvalidInput.error(error.message()).remedy(advice(error.message(), &line)),
        )
    };
    let table = DeTable::parse(text).map_err(misread)?;
    // Before the keys, since a newer format explains any that are unknown.
    if let Some(version) = table.get_ref().get("version")
        && let Some(number) = version.get_ref().as_integer()
        && number.as_str().parse() != Ok(VERSION)
    {
        let error = ErrorKind::InvalidInput
            .error(format!("this immure reads only version {VERSION}"))
            .remedy("upgrade immure");
        return Err(DocumentError::new(text, Some(version.span().start), error));
    }
    let value = T::deserialize(Strict(toml::de::Deserializer::from(table))).map_err(misread)?;
    check(&value)
        .map_err(|flaw| DocumentError::new(text, offset_of(text, &flaw.key), flaw.error))?;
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

/// Lists every setting on a line of its own, so that neither comments nor layout can disguise one.
/// It reads the text as [`parse`] does: a `toml::Table` cannot hold every number that a policy can.
pub fn settings(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, value) in DeTable::parse(text).iter().flat_map(|table| table.get_ref()) {
        list(shell_word(&**key.get_ref()), value.get_ref(), &mut lines);
    }
    lines
}

fn list(key: String, value: &DeValue, lines: &mut Vec<String>) {
    match (on_one_line(value), value) {
        (Some(text), _) => lines.push(escape(format!("{key} = {text}"))),
        (None, DeValue::Table(table)) => table.iter().for_each(|(name, inner)| {
            list(format!("{key}.{}", shell_word(&**name.get_ref())), inner.get_ref(), lines)
        }),
        (None, _) => {
            for (item, number) in value.as_array().into_iter().flatten().zip(1..) {
                list(format!("{key}[{number}]"), item.get_ref(), lines);
            }
        }
    }
}

/// Formats a value as one line. `None` for a table that has keys.
fn on_one_line(value: &DeValue) -> Option<String> {
    Some(match value {
        DeValue::String(text) => serde_json::json!(text).to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| on_one_line(item.get_ref()));
            format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Table(table) => table.is_empty().then(|| "{}".into())?,
    })
}
