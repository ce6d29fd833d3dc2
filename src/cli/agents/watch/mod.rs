//! `immure watch`: a live view of attempts, grants, receipts and pending requests.

mod source;
mod state;
mod view;

use std::io::{self, Write};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use self::source::{Source, one_line};
use self::state::{Action, Attempt, Watch};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::cli::output;
use crate::cli::terminal::{self, ClipboardFilter, RawMode};

const REFRESH: Duration = Duration::from_millis(250);
/// The alternate screen, and bracketed paste so that pasted text presses no key.
const SET_UP: &[u8] = b"\x1b[?1049h\x1b[2J\x1b[?2004h";

#[derive(clap::Args)]
pub struct Args {
    /// Print what the view would show, once, as JSON
    #[arg(long)]
    json: bool,
}

enum News {
    Input(io::Result<Event>),
    Attempts(Result<Vec<Attempt>>),
    Done(String),
}

pub fn run(args: Args) -> Result<u8> {
    let mut source = Source::open()?;
    if args.json {
        return output::json(&source.read()?).map(|()| 0);
    }
    if !terminal::interactive() {
        return Err(ErrorKind::Unsupported
            .error("`watch` needs a terminal")
            .remedy("in a script, use `immure watch --json`, `pending` and `approve`"));
    }
    let raw = RawMode::enter()?;

    // Apart from the view, so that a supervisor that hangs cannot freeze the keys.
    let (sender, news) = mpsc::channel();
    let (attempts, input) = (sender.clone(), sender.clone());
    thread::spawn(move || {
        while attempts.send(News::Attempts(source.read())).is_ok() {
            thread::sleep(REFRESH);
        }
    });
    thread::spawn(move || while input.send(News::Input(event::read())).is_ok() {});

    const WHAT: &str = "cannot use the terminal";
    let mut screen = Screen { filter: raw.filter(), pending: Vec::new() };
    screen.write_all(SET_UP).context(WHAT)?;
    let mut terminal = Terminal::new(CrosstermBackend::new(screen)).context(WHAT)?;
    let mut watch = Watch::default();
    for news in news {
        match news {
            News::Attempts(Ok(attempts)) => watch.show(attempts, Instant::now()),
            News::Attempts(Err(error)) => watch.message = one_line(&error),
            News::Done(message) => watch.message = message,
            News::Input(event) => match event.context(WHAT)?.as_key_press_event() {
                Some(key) if key.code == KeyCode::Char('q') => break,
                Some(key) if key.modifiers - KeyModifiers::SHIFT == KeyModifiers::NONE => {
                    if let Some(action) = watch.press(key.code, Instant::now()) {
                        watch.message = format!("{}...", action.words);
                        start(action, sender.clone());
                    }
                }
                Some(key) if key.code == KeyCode::Char('c') => break,
                _ => {}
            },
        }
        terminal.draw(|frame| view::draw(frame, &watch, jiff::Timestamp::now())).context(WHAT)?;
    }
    Ok(0)
}

fn start(action: Action, news: Sender<News>) {
    thread::spawn(move || {
        let _ = news.send(News::Done(match source::carry_out(&action) {
            Ok(()) => format!("done: {}", action.words),
            Err(error) => format!("cannot {}: {}", action.words, one_line(&error)),
        }));
    });
}

/// Standard output, through the filter that records terminal modes so that they can be undone.
struct Screen {
    filter: ClipboardFilter,
    pending: Vec<u8>,
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.filter.filter(bytes, &mut self.pending);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().write_all(&std::mem::take(&mut self.pending))?;
        io::stdout().flush()
    }
}
