//! Prints lists of paths, as text and as JSON.

use serde::Serialize;

use crate::cli::output;
use crate::workspace::{HeldBack, RelPath};

/// A path in JSON: as it is if it is UTF-8, and otherwise escaped, with its bytes beside it.
#[derive(Serialize)]
pub struct JsonPath {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_hex: Option<String>,
}

impl From<&RelPath> for JsonPath {
    fn from(path: &RelPath) -> Self {
        match str::from_utf8(path.as_bytes()) {
            Ok(text) => Self { path: text.into(), path_hex: None },
            Err(_) => Self { path: path.to_string(), path_hex: Some(hex::encode(path.as_bytes())) },
        }
    }
}

/// A path with `details` beside it.
pub fn json_path(path: &RelPath, details: serde_json::Value) -> serde_json::Value {
    let mut entry = serde_json::json!(JsonPath::from(path));
    if let (Some(entry), serde_json::Value::Object(details)) = (entry.as_object_mut(), details) {
        entry.extend(details);
    }
    entry
}

pub fn json_held(held: &[HeldBack]) -> Vec<serde_json::Value> {
    held.iter()
        .map(|held| json_path(&held.path, serde_json::json!({ "reason": held.reason })))
        .collect()
}

/// One message: a heading, then an indented line for each of the first paths, with its reason.
pub fn say_list<'a>(heading: String, items: impl IntoIterator<Item = (&'a RelPath, &'a str)>) {
    const SHOWN: usize = 200;
    let mut items = items.into_iter();
    let mut text = heading;
    for (path, reason) in items.by_ref().take(SHOWN) {
        text += &format!("\n  {path}{}{reason}", if reason.is_empty() { "" } else { ": " });
    }
    if let more @ 1.. = items.count() {
        text += &format!("\n  and {more} more, which --json lists");
    }
    output::say(text);
}

pub fn say_commits(label: &str) {
    output::say(format!(
        "the worker made commits; `immure apply {label} --branch NAME` brings them"
    ));
}

pub fn reasons(held: &[HeldBack]) -> impl Iterator<Item = (&RelPath, &str)> {
    held.iter().map(|held| (&held.path, &*held.reason))
}
