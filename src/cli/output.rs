//! Printing that every command shares.

use std::io::{self, Write};

use serde::Serialize;

use crate::base::{Error, Result, ResultExt, Span, text};
use crate::record::REFUSED_STATUS;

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

/// Escapes the C1 controls and direction overrides in JSON text, since terminals act on them.
pub fn inert(json: String) -> String {
    let risky = |c: char| c != '\n' && text::misleads(c);
    if !json.contains(risky) {
        return json;
    }
    json.chars().map(|c| if risky(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// Prints a message of immure's own on standard error.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "immure: {line}");
}

/// Formats a table with aligned columns, and escapes every cell.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = std::iter::once(head.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(text::escape)))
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

/// The status of a command that did its work and left a part for the user.
pub const INCOMPLETE: u8 = 1;

/// A moment in a table: UTC, to the second.
pub fn moment(at: jiff::Timestamp) -> String {
    format!("{at:.0}")
}

/// The time until `end`, to the second.
pub fn time_left(end: jiff::Timestamp) -> String {
    let seconds = end.duration_since(jiff::Timestamp::now()).as_secs_f64().ceil().max(0.0);
    Span(std::time::Duration::from_secs(seconds as u64)).to_string()
}

/// Whether the command was given `--json`.
fn wants_json() -> bool {
    std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json")
}

/// Reports an error, and gives the exit status for it.
pub fn fail(error: Error) -> u8 {
    tracing::debug!(kind = ?error.kind(), "failed");
    say(&error);
    json_error(&error);
    REFUSED_STATUS
}

/// With `--json`, writes `{"error": ...}` as a line of standard error, for programs to read.
pub fn json_error(error: &Error) {
    if wants_json() {
        let line = serde_json::json!({ "error": error }).to_string();
        let _ = writeln!(io::stderr(), "{}", inert(line));
    }
}
