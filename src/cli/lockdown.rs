//! `lockdown`: stop everything, and refuse whatever comes next.

use super::output;
use crate::base::text::count;
use crate::base::{Context, Result, runtime};
use crate::service::attempts;
use crate::store::{Store, lockdown};

#[derive(clap::Args)]
pub struct Args {
    /// Leave it out to see which it is
    switch: Option<Switch>,
    /// Print the state and the stopped ids, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Context::of_process())?;
    args.switch.map(|switch| lockdown::set(&store, switch == Switch::On)).transpose()?;
    let (mut stopped, mut status) = (Vec::new(), 0);
    if args.switch == Some(Switch::On) {
        for result in runtime::block_on(attempts::stop_all(&store))? {
            match result {
                Ok(id) => stopped.push(id),
                Err(error) => status = output::fail(error),
            }
        }
    }
    let on = lockdown::refuse_if_on(&store).is_err();
    if args.json {
        return output::json(&serde_json::json!({ "lockdown": on, "stopped": stopped }))
            .map(|()| status);
    }
    let line = match (on, args.switch) {
        (true, Some(Switch::On)) => {
            format!("lockdown is on; stopped {}", count(stopped.len(), "attempt"))
        }
        (true, Some(Switch::Off)) => "lockdown is still on, since IMMURE_LOCKDOWN is set".into(),
        (true, None) => "lockdown is on".into(),
        (false, _) => "lockdown is off".into(),
    };
    output::print(line + "\n").map(|()| status)
}
