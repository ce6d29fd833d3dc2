//! Reaching `immure serve` through the user's own `ssh`.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use yamux::Mode;

use super::link::{Link, Stream};
use super::protocol::{GREETING, VERSION};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, text};
use crate::host::program_outside;

/// How much a login script may print before the greeting.
const MAX_PREAMBLE: u64 = 64 << 10;
/// The remote command. It extends `PATH`, which over SSH seldom has `~/.cargo/bin`.
const SERVER_SHELL: &str =
    "sh -c 'PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin; exec immure serve'";
/// Runs ssh with terminal signals ignored, since the link is still needed to settle after Ctrl-C.
const CLIENT_SHELL: &str = "trap '' INT QUIT HUP TSTP; exec \"$@\"";
/// No terminal, and none of the user's agent, display or ports, whatever their configuration says.
const OPTIONS: &str = "-T -a -x -oClearAllForwardings=yes -oPermitLocalCommand=no -oRemoteCommand=none \
                       -oServerAliveInterval=10 -oServerAliveCountMax=3 -oConnectTimeout=30";

pub fn check_host(host: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-@:/[]%+".contains(c);
    if !host.is_empty() && !host.starts_with('-') && host.chars().all(plain) {
        return Ok(());
    }
    Err(ErrorKind::InvalidInput
        .error(format!("{} is not a host", text::shell_word(host)))
        .remedy("give a name as `ssh` takes it, such as user@build"))
}

pub async fn connect(
    host: &str,
    checkout: &Path,
    context: &Context,
) -> Result<(Child, Link, mpsc::Receiver<Stream>)> {
    check_host(host)?;
    let ssh = program_outside(context, Some(checkout), "ssh");
    let ssh = ssh.ok_or_else(|| {
        ErrorKind::Unsupported.error("--remote needs ssh").remedy("install the OpenSSH client")
    })?;
    let mut command = Command::new("/bin/sh");
    command
        .env_clear()
        .envs(context.variables())
        .args(["-c", CLIENT_SHELL, "sh"])
        .arg(ssh)
        .args(OPTIONS.split_whitespace())
        .args(["--", host, SERVER_SHELL]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start ssh")?;
    let (Some(input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Error::new("ssh has no pipes"));
    };
    let stderr_tail = tokio::spawn(crate::engine::launcher::tail(errors));

    let mut output = BufReader::new(output).take(MAX_PREAMBLE);
    let mut line = Vec::new();
    while output.read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        if let Some((_, version)) = String::from_utf8_lossy(&line).split_once(GREETING) {
            if version.trim() != VERSION {
                return Err(ErrorKind::Unsupported
                    .error(format!("{host} has another version of immure"))
                    .because(format!("it has {:.40}, and this is {VERSION}", version.trim()))
                    .remedy("install the same version on both hosts"));
            }
            let (link, arrivals) =
                Link::over(tokio::io::join(output.into_inner(), input), Mode::Client);
            return Ok((child, link, arrivals));
        }
        line.clear();
    }
    drop((input, output));
    let said = tokio::time::timeout(std::time::Duration::from_secs(5), stderr_tail)
        .await
        .ok()
        .and_then(Result::ok);
    Err(ErrorKind::Unreachable
        .error(format!("cannot reach immure on {host}"))
        .because(String::from_utf8_lossy(&said.unwrap_or_default()).trim())
        .remedy(format!("check that `ssh {host} immure --version` works")))
}
