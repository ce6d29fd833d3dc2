//! The static init, whose job is chosen by its first argument.
//!
//! - `launch`, on the host: stage the plan in private namespaces, then become the engine.
//! - `keep`, on the host: hold one of the relay's host commands.
//! - `pid1`: the first process of a confinement.
//! - `hold`: the parent of init where there is no PID namespace.
//! - anything else: the `immure` command inside.
//!
//! It is static so that no loader or preload of an image runs before the gate.

mod bridge;
mod call;
mod child;
mod frames;
mod hold;
mod keep;
mod launch;
mod pid1;
mod pump;
#[allow(unsafe_code)]
mod sys;
mod wire;

const REFUSED: i32 = 125;

fn main() {
    let startup = sys::process::Startup::take().expect("this is the first call");
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match args.first().and_then(|job| job.to_str()) {
        Some("launch") => launch::run(startup),
        Some("keep") => keep::run(&args[1..]),
        Some("hold") => hold::run(startup),
        Some("pid1") => pid1::run(startup, args.get(1).and_then(|id| id.to_str())),
        _ => std::process::exit(call::main(args)),
    };
    if let Err(error) = result {
        eprintln!("init: {error}");
        std::process::exit(REFUSED);
    }
}
