//! `immure proof`: runs a synthetic worker through this executable, as a user would, and reports
//! what was observed.
//!
//! The proof has a home, a checkout and a state directory of its own, so it neither reads the
//! user's files nor leaves attempts behind. Every probe aims at something that the proof made.

mod attempt;
mod census;
mod checks;
mod finding;
mod gaps;
mod in_image;
mod ledger;
mod pair;
pub mod probe;
mod report;
mod server;
mod stage;
mod tls;
mod worker;

use std::time::Instant;

pub use self::checks::Area;
pub use self::in_image::InImage;
pub use self::report::{Report, Verdict};
use crate::base::{Context, Error, Result};
use crate::engine::Tools;
use crate::policy::EngineKind;
use crate::store::{Store, lockdown};

/// Proves `areas` on `engine`, and tells `progress` of each area as it begins.
pub fn prove(
    engine: EngineKind,
    in_image: &InImage,
    areas: &[Area],
    progress: impl Fn(Area),
) -> Result<Report> {
    // The proof's attempts have their own state directory, which knows nothing of the user's switch.
    let context = Context::of_process();
    lockdown::refuse_if_on(&Store::open(&context)?)?;
    let tools = Tools::check(crate::engine::capabilities(engine).tools, &context)?.pinned;
    let (started_at, clock) = (jiff::Timestamp::now(), Instant::now());

    let mut ledger =
        ledger::Ledger::new(engine, in_image.clone(), crate::sys::probe::catch_interrupts());
    let stage = stage::Stage::set(engine, in_image.clone(), &context.toolroot_dir()?)?;
    for area in areas {
        progress(*area);
        area.prove(&stage, &mut ledger);
        if ledger.is_interrupted() {
            return Err(Error::new("the proof was interrupted"));
        }
    }
    drop(stage);

    Ok(Report {
        version: 1,
        immure: env!("CARGO_PKG_VERSION"),
        engine,
        tools,
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        uid: rustix::process::geteuid().as_raw(),
        started_at,
        seconds: clock.elapsed().as_millis() as f64 / 1000.0,
        checks: ledger.entries,
    })
}
