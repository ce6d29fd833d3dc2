//! `attach`: join a live attempt, and leave it running.

use std::io::Write;

use tokio::sync::oneshot;

use super::console::{self, Console};
use super::{Named, output};
use crate::attempt::{Input, Intent, logs};
use crate::error::Result;
use crate::runtime;
use crate::terminal::{self, DetachKeys, WindowSize};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
}

pub fn run(args: Args) -> Result<u8> {
    let stored = args.named.find(Intent::Change)?;
    runtime::block_on(async {
        let prompt = logs::last_line(&stored.dir().join(logs::NAMES[0]));
        let (worker, pipes) = stored.attach().await?;
        let has_terminal = pipes.stdin.is_some();
        let keys = if has_terminal { DetachKeys::NAME } else { "it has no terminal, so Ctrl-C" };
        output::say(format!("attached to {}; {keys} leaves it running", stored.label()));
        let console = Console::open(has_terminal)?;
        let (leave, left) = oneshot::channel();
        if let Some(keyboard) = pipes.stdin {
            // A full-screen program draws itself anew only when its size changes.
            if let Some(size) = terminal::size() {
                for rows in [size.rows.saturating_add(1), size.rows] {
                    worker.send(Input::Resize(WindowSize { rows, ..size })).await;
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                }
            }
            let _ = console.sinks()[0].write_all(&prompt);
            console::type_into(keyboard, Some(leave));
        }
        let shown = console.show([pipes.stdout, pipes.stderr])?;
        let resize = async |size| worker.send(Input::Resize(size)).await;
        let outcome = tokio::select! {
            outcome = worker.outcome() => Some(outcome?),
            Ok(()) = left => None,
            never = console::follow_window(has_terminal, resize) => match never {},
        };
        shown.finish();
        drop(console);
        match &outcome {
            Some(outcome) => output::say(format!("{} {outcome}", stored.label())),
            None => {
                output::say(format!("left {0}; `immure attach {0}` comes back", stored.label()))
            }
        }
        Ok(outcome.map_or(0, |outcome| outcome.status))
    })
}
