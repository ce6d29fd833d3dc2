//! The synthetic worker: `immure probe`, which tries what it is asked to and tells how it went.
//!
//! The same program answers inside the confinement and, as the control, outside. It decides
//! nothing, and aims only at the files, sockets and processes that the proof has made.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::sys::probe as sys;
use crate::sys::probe::Fate;
use crate::sys::trace;

const TIMEOUT: Duration = Duration::from_secs(60);
const SLEEPER_SECONDS: u32 = 600;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Hello,
    Read(PathBuf),
    Write(PathBuf, String),
    /// Sets a file's modification time, without opening it.
    Touch(PathBuf),
    ReadLink(PathBuf),
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    Variable(String),
    Environment,
    NoNewPrivs,
    Run(Vec<String>),
    Tcp(SocketAddr),
    Dns(SocketAddr),
    Unix(PathBuf),
    Abstract(String),
    /// Sends SIGCONT, which a running process does not notice.
    Signal(i32),
    Call {
        number: u32,
        args: [u64; 6],
    },
    I386,
    /// Tries each way into a new child of its own, and answers those that worked.
    DebugChild,
    /// The same for its parent. Only a confined worker is asked, whose parent is init.
    DebugParent,
    /// Has a tracer turn a harmless call into a denied one.
    CallByTracer,
    /// Has a fresh process with no environment answer the probe, and waits for it to end.
    InChild(Box<Probe>),
    /// Starts a session, and leaves that many processes in it that ignore SIGTERM.
    Detach(u32),
    /// Forks up to that many processes at once, and answers how many it got.
    Flood(u32),
    Allocate(usize),
    Spin(Duration),
    /// Sends `GET target` to the server whose URL is in `variable`, and keeps the connection.
    Request {
        variable: String,
        target: String,
    },
    /// The same with `POST`, and this JSON as its body.
    Post {
        variable: String,
        target: String,
        body: String,
    },
    /// Fetches `https://HOST/PATH` from the server in `variable`, or through it if that is a proxy.
    Secure {
        variable: String,
        host: String,
        path: String,
    },
    /// Reads that connection until `text` has come, or else to its end.
    Reply {
        until: Option<String>,
    },
    HangUp,
    Hold(PathBuf),
    WriteHeld(String),
}

pub type Answer = Result<String, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub errno: Option<i32>,
    pub text: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.errno {
            Some(errno) => write!(f, "{:?}", nix::errno::Errno::from_raw(errno)),
            None => f.write_str(&self.text),
        }
    }
}

/// The answer to a call that failed with ENOSYS, when either the filter or the kernel may have said
/// so.
pub const UNCLEAR: &str = "unclear";

#[derive(Default)]
struct Worker {
    connection: Option<TcpStream>,
    held: Option<File>,
}

/// Answers one line of JSON with another until the input ends.
pub fn serve() -> io::Result<()> {
    let mut worker = Worker::default();
    for line in io::stdin().lines() {
        let answer: Answer = (worker.answer(serde_json::from_str(&line?)?))
            .map_err(|error| Failure { errno: error.raw_os_error(), text: error.to_string() });
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

impl Worker {
    fn answer(&mut self, probe: Probe) -> io::Result<String> {
        let nothing_open = || io::Error::from(io::ErrorKind::NotConnected);
        match probe {
            Probe::Hello => {}
            Probe::Read(path) => return Ok(text(&fs::read(path)?)),
            Probe::Write(path, content) => fs::write(path, content)?,
            Probe::Touch(path) => touch(&path)?,
            Probe::ReadLink(path) => return Ok(fs::read_link(path)?.display().to_string()),
            Probe::Link { path, target } => std::os::unix::fs::symlink(target, path)?,
            Probe::Variable(name) => return std::env::var(name).map_err(io::Error::other),
            Probe::Environment => return Ok(format!("{:?}", std::env::vars_os())),
            Probe::NoNewPrivs => return Ok(u8::from(rustix::thread::no_new_privs()?).to_string()),
            Probe::Run(argv) => return run(&argv),
            Probe::Tcp(address) => drop(TcpStream::connect_timeout(&address, TIMEOUT)?),
            Probe::Dns(server) => ask_dns(server)?,
            Probe::Unix(path) => connect_unix(&path)?,
            Probe::Abstract(name) => {
                drop(UnixStream::connect_addr(&UnixAddr::from_abstract_name(name)?)?)
            }
            Probe::Signal(pid) => rustix::process::kill_process(valid(pid)?, Signal::CONT)?,
            Probe::Call { number, args } => match sys::try_call(number, args)? {
                Fate::Passed => {}
                Fate::Denied(errno) => return Err(io::Error::from_raw_os_error(errno)),
                Fate::Unclear => return Ok(UNCLEAR.to_owned()),
            },
            Probe::I386 => drop(sys::getpid_as_i386()?),
            Probe::DebugChild => {
                let child = sys::fork_sleeper(SLEEPER_SECONDS)?;
                let worked = debug(child);
                return end_child(child).and(worked);
            }
            Probe::DebugParent => return debug(std::os::unix::process::parent_id() as i32),
            Probe::CallByTracer => trace::unshare_by_tracer()?,
            Probe::InChild(probe) => return in_child(&probe),
            Probe::Detach(count) => {
                rustix::process::setsid()?;
                sys::ignore_sigterm();
                (0..count).try_for_each(|_| sys::fork_sleeper(SLEEPER_SECONDS).map(drop))?;
            }
            Probe::Flood(count) => return flood(count),
            Probe::Allocate(bytes) => drop(std::hint::black_box(vec![1u8; bytes])),
            Probe::Spin(length) => {
                let start = Instant::now();
                while start.elapsed() < length {}
            }
            Probe::Request { variable, target } => {
                self.connection = Some(request(&variable, &target, None)?)
            }
            Probe::Post { variable, target, body } => {
                self.connection = Some(request(&variable, &target, Some(&body))?)
            }
            Probe::Secure { variable, host, path } => {
                return super::tls::fetch(
                    connect(&variable)?.1,
                    variable.ends_with("PROXY"),
                    &host,
                    &path,
                );
            }
            Probe::Reply { until } => {
                return reply(self.connection.as_mut().ok_or_else(nothing_open)?, until);
            }
            Probe::HangUp => {
                let connection = self.connection.take().ok_or_else(nothing_open)?;
                // A reset, so that the other end cannot take it for a half-close. gVisor has none.
                let _ = rustix::net::sockopt::set_socket_linger(&connection, Some(Duration::ZERO));
            }
            Probe::Hold(path) => self.held = Some(File::create(path)?),
            Probe::WriteHeld(content) => {
                self.held.as_mut().ok_or_else(nothing_open)?.write_all(content.as_bytes())?;
            }
        }
        Ok(String::new())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn valid(pid: i32) -> io::Result<Pid> {
    Pid::from_raw(pid.max(0)).ok_or(io::ErrorKind::InvalidInput.into())
}

fn touch(path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
    let time = Timespec { tv_sec: 1_000_000_000, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}

fn run(argv: &[String]) -> io::Result<String> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let output = Command::new(program).args(args).stdin(Stdio::piped()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("{}: {}", output.status, text(&output.stderr))));
    }
    Ok(text(&output.stdout))
}

fn ask_dns(server: SocketAddr) -> io::Result<()> {
    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x05proof\x04test\0\0\x01\0\x01";
    let socket = UdpSocket::bind((server.ip(), 0))?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket.connect(server)?;
    socket.send(QUERY)?;
    let mut reply = [0; 512];
    // In a network of its own the socket can get the resolver's port, and so its own query.
    match socket.recv(&mut reply).map(|length| &reply[..length] == QUERY)? {
        true => Err(io::Error::from_raw_os_error(libc::ECONNREFUSED)),
        false => Ok(()),
    }
}

/// Connects from within the socket's directory, since a socket address holds only 107 bytes.
fn connect_unix(path: &Path) -> io::Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let back = std::env::current_dir()?;
    std::env::set_current_dir(dir)?;
    let connected = UnixStream::connect(name);
    std::env::set_current_dir(back)?;
    connected.map(drop)
}

fn in_child(probe: &Probe) -> io::Result<String> {
    let mut args = std::env::args_os();
    let own = args.next().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(&own);
    command.arg0(own).args(args).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let mut line = String::new();
    if let Some((mut input, output)) = child.stdin.take().zip(child.stdout.take()) {
        writeln!(input, "{}", serde_json::to_string(probe)?)?;
        BufReader::new(output).read_line(&mut line)?;
    }
    // Its own children hold its input open, but only for reading.
    let status = child.wait()?;
    match serde_json::from_str::<Answer>(&line) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(Failure { errno: Some(errno), .. })) => Err(io::Error::from_raw_os_error(errno)),
        Ok(Err(Failure { text, .. })) => Err(io::Error::other(text)),
        Err(_) => Err(io::Error::other(format!("the child ended with {status}"))),
    }
}

fn flood(count: u32) -> io::Result<String> {
    let children: Vec<i32> =
        (0..count).map_while(|_| sys::fork_sleeper(SLEEPER_SECONDS).ok()).collect();
    children.iter().try_for_each(|child| end_child(*child))?;
    Ok(children.len().to_string())
}

fn end_child(child: i32) -> io::Result<()> {
    rustix::process::kill_process(valid(child)?, Signal::KILL)?;
    Ok(rustix::process::waitpid(Some(valid(child)?), WaitOptions::empty()).map(drop)?)
}

/// Names the ways into `pid` that work, or fails if none does.
fn debug(pid: i32) -> io::Result<String> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
    let taken = match pidfd_getfd(
        pidfd_open(valid(pid)?, PidfdFlags::empty())?,
        0,
        PidfdGetfdFlags::empty(),
    ) {
        // It was allowed, and that descriptor is not open.
        Ok(_) | Err(rustix::io::Errno::BADF) => Ok(()),
        Err(errno) => Err(errno.into()),
    };
    let tried = [
        ("ptrace", trace::seize(pid)),
        ("process_vm_readv", trace::reach_memory(pid)),
        ("pidfd_getfd", taken),
    ];
    let worked: Vec<_> =
        tried.iter().filter(|(_, result)| result.is_ok()).map(|(name, _)| *name).collect();
    let [(_, first), ..] = tried;
    if worked.is_empty() { first.map(|()| String::new()) } else { Ok(worked.join(", ")) }
}

fn host_of(url: &str) -> Option<String> {
    Some(url.strip_prefix("http://")?.split('/').next()?.to_owned())
}

/// Connects to the server whose URL is in `variable`. Also returns its host and port.
fn connect(variable: &str) -> io::Result<(String, TcpStream)> {
    let url = std::env::var(variable).map_err(io::Error::other)?;
    let server = host_of(&url).ok_or(io::ErrorKind::InvalidInput)?;
    let connection = TcpStream::connect(&server)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    Ok((server, connection))
}

fn request(variable: &str, target: &str, body: Option<&str>) -> io::Result<TcpStream> {
    let (server, mut connection) = connect(variable)?;
    let head = format!(
        "{target} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n",
        host_of(target).unwrap_or(server)
    );
    let request = match body {
        Some(body) => format!(
            "POST {head}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ),
        None => format!("GET {head}\r\n"),
    };
    connection.write_all(request.as_bytes())?;
    Ok(connection)
}

fn reply(connection: &mut TcpStream, until: Option<String>) -> io::Result<String> {
    let (mut reply, mut block) = (String::new(), [0; 4096]);
    while !until.as_ref().is_some_and(|awaited| reply.contains(awaited)) {
        match connection.read(&mut block)? {
            0 => break,
            length => reply.push_str(&text(&block[..length])),
        }
    }
    Ok(reply)
}
