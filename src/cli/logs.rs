//! `logs`: what the worker printed, each stream to its like.

use std::io::{self, Write};
use std::time::Duration;

use super::console::Console;
use super::{Named, output};
use crate::attempt::logs::{self, NAMES, Reader};
use crate::attempt::{Intent, Sink};
use crate::error::{Context, Result};

const STREAMS: [&str; 2] = ["stdout", "stderr"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Go on until the attempt ends
    #[arg(long, short)]
    follow: bool,
    /// Print JSON Lines, each with `stream` and `text`
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let stored = args.named.find(Intent::Read)?;
    for (name, stream) in NAMES.into_iter().zip(STREAMS) {
        if logs::is_cut(&stored.dir().join(name)) {
            output::say(format!(
                "the start of {stream} was dropped; `logs` under [limits] sets the cap"
            ));
        }
    }
    let mut readers = NAMES.map(|name| Reader::new(stored.dir().join(name)));
    let mut sinks = match args.json {
        true => {
            STREAMS.map(|stream| Box::new(JsonLines { stream, unfinished: Vec::new() }) as Sink)
        }
        false => Console::open(false)?.sinks(),
    };
    loop {
        let goes_on = args.follow && stored.is_live();
        match readers.iter_mut().zip(&mut sinks).try_for_each(|(reader, sink)| reader.drain(sink)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            Ok(()) if goes_on => std::thread::sleep(Duration::from_millis(50)),
            drained => return drained.map(|()| 0).context("cannot show the logs"),
        }
    }
}

struct JsonLines {
    stream: &'static str,
    /// The start of a character that the next write completes.
    unfinished: Vec<u8>,
}

impl JsonLines {
    fn print(&self, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let text = String::from_utf8_lossy(bytes);
        output::json_line(&serde_json::json!({ "stream": self.stream, "text": text }))
    }
}

impl Drop for JsonLines {
    fn drop(&mut self) {
        let _ = self.print(&self.unfinished);
    }
}

impl Write for JsonLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut whole = [&self.unfinished, bytes].concat();
        let cut = whole.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.unfinished = whole.split_off(whole.len() - cut);
        self.print(&whole).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
