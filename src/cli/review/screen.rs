//! Writes a patch unchanged to a pipe, or escaped, coloured and paged to a terminal.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use clap::ColorChoice;

use crate::base::text::escape_bytes;
use crate::base::{Result, ResultExt};

pub const BOLD: &str = "1";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
pub const YELLOW: &str = "33";
const CYAN: &str = "36";

pub struct Screen {
    out: BufWriter<Box<dyn Write>>,
    pager: Option<Child>,
    coloured: bool,
    /// A person reads it, so nothing in it may act on the terminal.
    pub is_for_reading: bool,
    /// The reader has left, as `head` and a closed pager do.
    pub is_closed: bool,
}

impl Screen {
    pub fn open(colour: ColorChoice, paged: bool) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let coloured = match colour {
            ColorChoice::Auto => {
                is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
            }
            choice => choice == ColorChoice::Always,
        };
        let mut pager = (paged && is_terminal).then(pager).flatten();
        let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
            Some(input) => Box::new(input),
            None => Box::new(io::stdout()),
        };
        Self {
            out: BufWriter::new(out),
            pager,
            coloured,
            is_for_reading: is_terminal || coloured,
            is_closed: false,
        }
    }

    pub fn paint(&self, style: &str, text: &str) -> String {
        match self.coloured && !style.is_empty() && !text.is_empty() {
            true => format!("\x1b[{style}m{text}\x1b[m"),
            false => text.to_owned(),
        }
    }

    pub fn line(&mut self, style: &str, text: &str) -> Result<()> {
        self.write((self.paint(style, text) + "\n").as_bytes())
    }

    /// Writes the patch of one path.
    pub fn patch(&mut self, patch: &[u8]) -> Result<()> {
        if !self.is_for_reading {
            return self.write(patch);
        }
        let mut in_hunk = false;
        for line in patch.split_inclusive(|byte| *byte == b'\n') {
            // Every line of a hunk starts with a mark, so none can pass for a header.
            in_hunk = line.starts_with(b"@@") || (in_hunk && !line.starts_with(b"diff "));
            let style = match line[0] {
                _ if !in_hunk => BOLD,
                b'@' => CYAN,
                b'+' => GREEN,
                b'-' => RED,
                _ => "",
            };
            let cells = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t');
            self.line(style, &cells.map(escape_bytes).collect::<Vec<_>>().join("\t"))?;
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.out.write_all(bytes);
        self.check(written)
    }

    fn check(&mut self, written: io::Result<()>) -> Result<()> {
        self.is_closed |=
            written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Ok(()) } else { written.context("cannot write to standard output") }
    }

    /// Flushes, and waits for the user to leave the pager.
    pub fn close(mut self) -> Result<()> {
        let flushed = self.out.flush();
        let flushed = self.check(flushed);
        drop(self.out);
        self.pager
            .map(|mut pager| pager.wait())
            .transpose()
            .context("cannot wait for the pager")?;
        flushed
    }
}

/// Starts `$PAGER`, or else `less`.
fn pager() -> Option<Child> {
    let mut command = match std::env::var_os("PAGER") {
        Some(pager) if pager.is_empty() => return None,
        Some(pager) => {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(pager);
            shell
        }
        None => Command::new("less"),
    };
    command
        .env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()))
        .stdin(Stdio::piped())
        .spawn()
        .ok()
}
