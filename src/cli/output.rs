//! Printing that every command shares.

use std::io::{self, Write};

use serde::Serialize;

use crate::error::{Context, Result};

/// Writes to standard output. A reader that left early, like `head`, is no failure.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(inert(serde_json::to_string_pretty(value).context("cannot encode JSON")?) + "\n")
}

pub fn json_line(value: &impl Serialize) -> Result<()> {
    print(inert(serde_json::to_string(value).context("cannot encode JSON")?) + "\n")
}

/// JSON leaves C1 controls and direction overrides as they are, and terminals obey them.
pub fn inert(json: String) -> String {
    let risky = |c: char| c != '\n' && crate::text::misleads(c);
    if !json.contains(risky) {
        return json;
    }
    json.chars().map(|c| if risky(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// One line from immure itself, on standard error.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "immure: {line}");
}

/// Aligned columns, every cell escaped.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = std::iter::once(head.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(crate::text::escape)))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}
