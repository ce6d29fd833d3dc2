//! The static init, whose job is chosen by its first argument.
//!
//! - `launch`, on the host: stage the plan in private namespaces, then become the engine.
//! - `keep`, on the host: hold one of the relay's host commands.
//! - `pid1`: the first process of a confinement.
//! - `hold`: the parent of init where there is no PID namespace.
//! - `nest`: the start of a confined build.
//! - anything else: the `immure` command inside, or by those names `sudo`, `su` or `runuser`.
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
mod su;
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
    match name.as_deref().and_then(|name| std::path::Path::new(name).file_name()?.to_str()) {
        Some("sudo") => std::process::exit(sudo::main("sudo", Ok(args))),
        Some(name @ ("su" | "runuser")) => std::process::exit(sudo::main(name, su::as_sudo(args))),
        _ => {}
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
