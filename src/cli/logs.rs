//! `logs`: what the worker printed, each stream to its like.

use std::io::{self, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::console::Console;
use super::output;
use super::target::Named;
use crate::base::{Result, ResultExt};
use crate::store::Intent;
use crate::store::logs::{self, NAMES, Reader};
use crate::supervisor::Sink;

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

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
    let attempt = args.named.find(Intent::Read)?;
    for (name, stream) in NAMES.into_iter().zip(STREAMS) {
        if logs::is_cut(&attempt.dir().join(name)) {
            output::say(format!(
                "the start of {stream} was dropped; `logs` under [limits] sets the cap"
            ));
        }
    }
    let mut readers = NAMES.map(|name| Reader::new(attempt.dir().join(name)));
    let console = Console::open(false)?;
    let mut sinks = match args.json {
        true => {
            STREAMS.map(|stream| Box::new(JsonLines { stream, unfinished: Vec::new() }) as Sink)
        }
        false => console.sinks(),
    };
    loop {
        let goes_on = args.follow && attempt.is_live();
        match readers.iter_mut().zip(&mut sinks).try_for_each(|(reader, sink)| reader.drain(sink)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            Ok(()) if goes_on && pause_while_read() => {}
            drained => return drained.map(|()| 0).context("cannot show the logs"),
        }
    }
}

/// Sleeps briefly, and returns false if standard output has closed meanwhile.
fn pause_while_read() -> bool {
    let out = io::stdout();
    poll(&mut [PollFd::new(&out, PollFlags::empty())], Some(&PAUSE)) != Ok(1)
}

struct JsonLines {
    stream: &'static str,
    /// The start of a character that the next write completes.
    unfinished: Vec<u8>,
}

impl JsonLines {
    fn print(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let text = String::from_utf8_lossy(bytes);
        let line = serde_json::json!({ "stream": self.stream, "text": text });
        writeln!(io::stdout(), "{}", output::inert(line.to_string()))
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
        self.print(&whole).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
