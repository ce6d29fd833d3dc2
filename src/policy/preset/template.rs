//! Fills in the placeholders of a preset.

use std::path::PathBuf;

use crate::base::{Result, ResultExt};

/// Placeholders and their values.
pub struct Template(pub Vec<(&'static str, String)>);

impl Template {
    /// Fills in the placeholders in one pass, so that no value is taken for one.
    pub fn text(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some(at) = text.find('{') {
            filled += &text[..at];
            let known = self.0.iter().find(|(name, _)| text[at..].starts_with(name));
            let (name, value) = known.map_or(("{", "{"), |(name, value)| (name, value));
            filled += value;
            text = &text[at + name.len()..];
        }
        filled + text
    }

    pub fn table(&self, table: &toml::Table) -> toml::Table {
        table.iter().map(|(key, item)| (self.text(key), self.value(item))).collect()
    }

    fn value(&self, value: &toml::Value) -> toml::Value {
        use toml::Value::{Array, String, Table};
        match value {
            String(text) => String(self.text(text)),
            Array(items) => Array(items.iter().map(|item| self.value(item)).collect()),
            Table(table) => Table(self.table(table)),
            other => other.clone(),
        }
    }

    /// Renders a file for the home. Values are filled in before encoding, so any path stays a
    /// string.
    pub fn file(&self, name: &str, content: &toml::Value) -> Result<(PathBuf, Vec<u8>)> {
        let what = || format!("cannot encode {name}");
        let text = match self.value(content) {
            toml::Value::String(text) => text,
            table if name.ends_with(".toml") => toml::to_string(&table).with_context(what)?,
            table => serde_json::to_string_pretty(&table).with_context(what)?,
        };
        Ok((name.into(), text.into_bytes()))
    }
}
