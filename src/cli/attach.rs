//! `attach`: join a live attempt, and leave it running.

use std::io::Write;

use tokio::sync::oneshot;

use super::console::{self, Console};
use super::output;
use super::target::Named;
use super::terminal::{self, DetachKeys};
use crate::base::{Result, runtime};
use crate::sandbox::{Input, WindowSize};
use crate::store::Intent;
use crate::store::logs::{self, NAMES};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
}

pub fn run(args: Args) -> Result<u8> {
    let attempt = args.named.find(Intent::Change)?;
    runtime::block_on(async {
        let prompt = logs::last_line(&attempt.dir().join(NAMES[0]));
        let (worker, pipes) = attempt.attach().await?;
        let has_terminal = pipes.stdin.is_some();
        let keys = if has_terminal { DetachKeys::NAME } else { "it has no terminal, so Ctrl-C" };
        output::say(format!("attached to {}; {keys} leaves it running", attempt.label()));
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
            Some(outcome) => output::say(format!("{} {outcome}", attempt.label())),
            None => {
                output::say(format!("left {0}; `immure attach {0}` comes back", attempt.label()))
            }
        }
        Ok(outcome.map_or(0, |outcome| outcome.status))
    })
}
