//! The methods that run commands, collected or streamed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::Mutex;

use super::call::{Call, Target};
use super::limits::LIMITS;
use super::message::{Bytes, Empty};
use super::session::Opened;
use crate::base::{Error, ErrorKind, Result, Size, Span};
use crate::record::AttemptOutcome;
use crate::sandbox::{Command, Input, WindowSize};
use crate::service::exec::{self, Collected, ProcessOutput, Started, Step};
use crate::store::AttemptDir;
use crate::supervisor::ProcessHandle;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ExecParams")]
pub struct Exec {
    sandbox: String,
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Relative to the worker's directory.
    cwd: Option<PathBuf>,
    /// `USER[:GROUP]`, in place of the worker's.
    user: Option<String>,
    /// After this long, the command and all that it started are killed.
    timeout: Option<Span>,
    /// Gives the command a terminal, to which both of its streams go.
    terminal: Option<Terminal>,
    /// For `exec` only: all of its standard input.
    input: Option<Bytes>,
    /// For `exec` only: how much of each stream is kept. Default: 16 MiB.
    max_output: Option<Size>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    rows: u16,
    columns: u16,
}

#[derive(Serialize, JsonSchema)]
pub struct Executed {
    outcome: AttemptOutcome,
    stdout: Bytes,
    stderr: Bytes,
    /// Whether either stream had more than `max_output`.
    truncated: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ProcessPart {
    stdout: Bytes,
    stderr: Bytes,
    /// Set in the last part, which closes the handle.
    outcome: Option<AttemptOutcome>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteInput {
    handle: String,
    data: Option<Bytes>,
    /// Ends the input after `data`.
    #[serde(default)]
    close: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    handle: String,
    signal: i32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    handle: String,
    terminal: Terminal,
}

/// Each direction has its own lock, which serves requests in the order of their arrival.
struct OpenProcess {
    control: Arc<ProcessHandle>,
    input: Mutex<Option<Sender>>,
    output: Mutex<ProcessOutput>,
}

pub async fn exec(call: Call, mut params: Exec) -> Result<Executed> {
    let max_output = params.max_output.map_or(exec::DEFAULT_MAX_OUTPUT, |size| size.0 as usize);
    if max_output > LIMITS.output {
        return Err(ErrorKind::LimitExceeded
            .error(format!("`max_output` is over {}", Size(LIMITS.output as u64)))
            .remedy("stream the output, with `process.start`"));
    }
    let (attempt, input) = (call.find(&params.sandbox)?, params.input.take().unwrap_or_default());
    let Collected { outcome, stdout, stderr, truncated } =
        exec::collect(&attempt, params.into(), &input.0, max_output).await?;
    Ok(Executed { outcome, stdout: Bytes(stdout), stderr: Bytes(stderr), truncated })
}

pub async fn start(call: Call, params: Exec) -> Result<Opened> {
    if params.input.is_some() || params.max_output.is_some() {
        return Err(ErrorKind::InvalidInput
            .error("`input` and `max_output` are for `exec`")
            .remedy("use `process.write` and `process.read`"));
    }
    let attempt = call.find(&params.sandbox)?;
    call.state.handles.check_room()?;
    Ok(open(&call, &attempt, exec::start(&attempt, params.into()).await?))
}

pub async fn attach(call: Call, Target { sandbox }: Target) -> Result<Opened> {
    let attempt = call.find(&sandbox)?;
    call.state.handles.check_room()?;
    Ok(open(&call, &attempt, exec::attach(&attempt).await?))
}

pub async fn read(call: Call, Opened { handle }: Opened) -> Result<ProcessPart> {
    let next = async |process: &OpenProcess| process.output.lock().await.next().await;
    let step = call.state.handles.with(&handle, next).await?;
    if !matches!(step, Ok(Step::Stdout(_) | Step::Stderr(_))) {
        call.state.handles.remove(&handle);
    }
    Ok(match step? {
        Step::Stdout(bytes) => ProcessPart { stdout: Bytes(bytes), ..Default::default() },
        Step::Stderr(bytes) => ProcessPart { stderr: Bytes(bytes), ..Default::default() },
        Step::Ended(outcome) => ProcessPart { outcome: Some(outcome), ..Default::default() },
    })
}

pub async fn write(call: Call, WriteInput { handle, data, close }: WriteInput) -> Result<Empty> {
    let write = async |process: &OpenProcess| {
        let mut input = process.input.lock().await;
        if let Some(Bytes(data)) = data.filter(|data| !data.0.is_empty()) {
            let pipe = input.as_mut().ok_or_else(takes_no_input)?;
            pipe.write_all(&data).await.map_err(|_| takes_no_input())?;
        }
        input.take_if(|_| close);
        Ok(Empty {})
    };
    call.state.handles.with(&handle, write).await?
}

pub async fn signal(call: Call, Signal { handle, signal }: Signal) -> Result<Empty> {
    send(&call, &handle, exec::signal(signal)?).await
}

pub async fn resize(call: Call, Resize { handle, terminal }: Resize) -> Result<Empty> {
    send(&call, &handle, Input::Resize(terminal.into())).await
}

async fn send(call: &Call, handle: &str, input: Input) -> Result<Empty> {
    let send = async |process: &OpenProcess| process.control.send(input).await;
    call.state.handles.with(handle, send).await.map(|()| Empty {})
}

fn open(call: &Call, attempt: &AttemptDir, Started { control, input, output }: Started) -> Opened {
    let process = OpenProcess { control, input: input.into(), output: output.into() };
    Opened { handle: call.state.handles.add(attempt, process) }
}

fn takes_no_input() -> Error {
    ErrorKind::WrongState.error("the process takes no more input").with_errno(libc::EPIPE)
}

impl From<Exec> for Command {
    fn from(exec: Exec) -> Self {
        Self {
            argv: exec.command.into_iter().map(Into::into).collect(),
            env: exec.env.into_iter().map(|(name, value)| (name, value.into())).collect(),
            cwd: exec.cwd,
            terminal: exec.terminal.map(|terminal| (terminal.into(), true)),
            user: exec.user,
            timeout: exec.timeout.map(|timeout| timeout.0),
        }
    }
}

impl From<Terminal> for WindowSize {
    fn from(Terminal { rows, columns }: Terminal) -> Self {
        exec::window(rows, columns)
    }
}
