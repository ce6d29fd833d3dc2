//! The static init, whose job is chosen by its first argument.
//!
//! - `launch`, on the host: stage the plan in private namespaces, then become the engine.
//! - `keep`, on the host: hold one of the relay's host commands.
//! - `pid1`: the first process of a confinement.
//! - `hold`: the parent of init where there is no PID namespace.
//! - `nest`: the start of a confined build.
//! - anything else: the `immure` command inside, or by that name `sudo`.
//!
//! It is static so that no loader or preload of an image runs before the gate.

mod accounts;
mod bridge;
mod call;
mod child;
mod files;
mod frames;
mod hold;
mod keep;
mod launch;
mod nest;
mod pid1;
mod pump;
mod reaper;
mod sudo;
#[allow(unsafe_code)]
mod sys;
mod users;
mod wire;

const REFUSED: i32 = 125;

fn main() {
    let startup = sys::process::Startup::take().expect("this is the first call");
    let mut args = std::env::args_os();
    let (name, args): (_, Vec<_>) = (args.next(), args.collect());
    if name.is_some_and(|name| std::path::Path::new(&name).ends_with("sudo")) {
        std::process::exit(sudo::main(args));
    }
    let result = match args.first().and_then(|job| job.to_str()) {
        Some("launch") => launch::run(startup),
        Some("keep") => keep::run(&args[1..]),
        Some("hold") => hold::run(startup),
        Some("nest") => nest::run(&args[1..]),
        Some("pid1") => pid1::run(startup, args.get(1).and_then(|id| id.to_str())),
        _ => std::process::exit(call::main(args)),
    };
    if let Err(error) = result {
        eprintln!("init: {error}");
        std::process::exit(REFUSED);
    }
}
