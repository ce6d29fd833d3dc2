//! Reaches `immure serve` through the user's own `ssh`.

use tokio::process::Command;

use super::tool::Tool;

/// The remote command. It extends `PATH`, which over SSH seldom has `~/.cargo/bin`.
const SERVER_SHELL: &str =
    "sh -c 'PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin; exec immure serve'";
/// No terminal, and none of the user's agent, display or ports, whatever their configuration says.
const OPTIONS: &str = "-T -a -x -oClearAllForwardings=yes -oPermitLocalCommand=no -oRemoteCommand=none \
                       -oServerAliveInterval=10 -oServerAliveCountMax=3 -oConnectTimeout=30";

/// The command whose standard streams lead to the server. Once the worker has the terminal, ssh may
/// not `prompt` on it.
pub fn enter(ssh: &Tool, host: &str, may_prompt: bool) -> Command {
    let mut command = ssh.foreground_command();
    command.args(OPTIONS.split_whitespace()).args((!may_prompt).then_some("-oBatchMode=yes"));
    command.args(["--", host, SERVER_SHELL]);
    command
}
