//! Reaching `immure serve` through the user's own `ssh`.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use super::link::{Link, Mode, Stream};
use super::protocol::{GREETING, VERSION};
use crate::error::{Context, Error, Result};
use crate::text;

/// How much a login script may print before the greeting.
const LONGEST_PREAMBLE: u64 = 64 << 10;
/// A command's `PATH` seldom has the places where `cargo install` and users put programs.
const FAR_SHELL: &str = "sh -c 'PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin; exec immure serve'";
/// Ctrl-C goes to the whole job, and the link is still needed to settle the attempt.
const NEAR_SHELL: &str = "trap '' INT QUIT HUP TSTP; exec \"$@\"";
/// No terminal, and none of the user's agent, display or ports, whatever their configuration says.
const OPTIONS: &str = "-T -a -x -oClearAllForwardings=yes -oPermitLocalCommand=no -oRemoteCommand=none \
                       -oServerAliveInterval=10 -oServerAliveCountMax=3 -oConnectTimeout=30";

pub fn check_host(host: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-@:/[]%+".contains(c);
    if !host.is_empty() && !host.starts_with('-') && host.chars().all(plain) {
        return Ok(());
    }
    Err(Error::new(format!("{} is not a host", text::shell_word(host)))
        .remedy("give a name as `ssh` takes it, such as user@build"))
}

pub async fn connect(host: &str, checkout: &Path) -> Result<(Child, Link, mpsc::Receiver<Stream>)> {
    check_host(host)?;
    let ssh = crate::host::program_outside(Some(checkout), "ssh");
    let ssh =
        ssh.ok_or_else(|| Error::new("--remote needs ssh").remedy("install the OpenSSH client"))?;
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", NEAR_SHELL, "sh"])
        .arg(ssh)
        .args(OPTIONS.split_whitespace())
        .args(["--", host, FAR_SHELL]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start ssh")?;
    let (Some(input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Error::new("ssh has no pipes"));
    };
    let complaint = tokio::spawn(crate::engine::launcher::tail(errors));

    let mut output = BufReader::new(output).take(LONGEST_PREAMBLE);
    let mut line = Vec::new();
    while output.read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        if let Some((_, version)) = String::from_utf8_lossy(&line).split_once(GREETING) {
            if version.trim() != VERSION {
                return Err(Error::new(format!("{host} has another version of immure"))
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
    let said = tokio::time::timeout(std::time::Duration::from_secs(5), complaint)
        .await
        .ok()
        .and_then(Result::ok);
    Err(Error::new(format!("cannot reach immure on {host}"))
        .because(String::from_utf8_lossy(&said.unwrap_or_default()).trim())
        .remedy(format!("check that `ssh {host} immure --version` works")))
}
