//! Parses the settings files of other tools, such as agents and editors.

use std::path::Path;

use serde_json::Value;

/// Parses TOML, a `.env` file, or JSON with comments, by the file's name.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Value, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if path.extension().is_some_and(|extension| extension == "toml") {
        toml::from_str(&text).map_err(|error| error.message().to_owned())
    } else if path.ends_with(".env") {
        Ok(text.lines().filter_map(assignment).collect())
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| error.to_string())
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    Some((name.trim(), value.trim().trim_matches(['"', '\''])))
}
