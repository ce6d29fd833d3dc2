//! The `immure` command inside: `call` and `grants`. It only asks; the relay decides.

#[path = "call/wire.rs"]
pub mod wire;

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};

use wire::{Call, CallReply, CallRequest};

const USAGE: &str = "\
This is a confinement by immure. Inside it there are two commands:

  immure grants [--json]                       list what you may do outside
  immure call ID [name=value...] [--key KEY]   run a granted command on the host

A second call with the same key runs nothing, and returns the first one's result.
Grants are given and revoked only by your user, on the host.
";

pub fn main(args: Vec<OsString>) -> i32 {
    if args.iter().take(2).any(|arg| arg == "--help" || arg == "-h" || args[0] == "help") {
        let _ = io::stdout().write_all(USAGE.as_bytes());
        return 0;
    }
    let parsed = parse(args).map_err(|why| format!("{why}\n\n{}", USAGE.trim_end()));
    let status = parsed.and_then(|request| ask(&request)).unwrap_or_else(|why| {
        let _ = writeln!(io::stderr(), "immure: {why}");
        wire::REFUSED
    });
    status.into()
}

fn parse(args: Vec<OsString>) -> Result<CallRequest, String> {
    let args: Option<Vec<&str>> = args.iter().map(|arg| arg.to_str()).collect();
    match *args.ok_or("an argument is not UTF-8")? {
        ["grants"] => Ok(CallRequest::Grants { json: false }),
        ["grants", "--json"] => Ok(CallRequest::Grants { json: true }),
        ["grants", ..] => Err("here `grants` takes only --json".into()),
        ["call", ref rest @ ..] => parse_call(rest).map(CallRequest::Call),
        [] => Err("name a command".into()),
        [other, ..] => Err(format!("{other:?} is not a command inside")),
    }
}

fn parse_call(args: &[&str]) -> Result<Call, String> {
    let mut call = Call::default();
    let mut args = args.iter().copied();
    while let Some(arg) = args.next() {
        match (arg, arg.split_once('=')) {
            ("--key", _) => call.key = Some(args.next().unwrap_or_default().into()),
            (_, Some(("--key", key))) => call.key = Some(key.into()),
            _ if arg.starts_with('-') => return Err(format!("`call` has no option {arg:?}")),
            (_, None) if call.grant.is_empty() => call.grant = arg.into(),
            (_, None) => return Err(format!("{arg:?} is not name=value")),
            (_, Some((name, _))) if call.values.iter().any(|(seen, _)| seen == name) => {
                return Err(format!("{name:?} is given twice"));
            }
            (_, Some((name, value))) => call.values.push((name.into(), value.into())),
        }
    }
    if call.key.as_ref().is_some_and(|key| !(1..=wire::MAX_KEY).contains(&key.len())) {
        return Err(format!("a key is 1 to {} bytes", wire::MAX_KEY));
    }
    if call.grant.is_empty() {
        return Err("name the grant to call".into());
    }
    Ok(call)
}

fn ask(request: &CallRequest) -> Result<u8, String> {
    let message = request.encode();
    if message.len() > wire::HEAD + wire::MAX_REQUEST {
        return Err("the arguments are over 128 KiB".into());
    }
    let port = (std::env::var(wire::PORT_VARIABLE).ok().and_then(|port| port.parse::<u16>().ok()))
        .ok_or_else(|| format!("cannot find the relay: {} is not set", wire::PORT_VARIABLE))?;
    let mut relay = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .map_err(|error| format!("cannot reach the relay: {error}"))?;
    let reply =
        relay.write_all(&message).and_then(|()| CallReply::read(&relay)).map_err(|error| {
            format!("unknown: the reply was lost, and the call may have taken effect: {error}")
        })?;
    let _ = relay.write_all(&[wire::RECEIVED]);
    let mut stdout = io::stdout();
    let printed = stdout.write_all(&reply.stdout).and_then(|()| stdout.flush());
    let _ = io::stderr().write_all(&reply.stderr);
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("the call ran, but its output cannot be written: {error}"))
        }
        _ => Ok(reply.status),
    }
}
