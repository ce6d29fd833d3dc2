//! The messages between the supervisor and init, compiled into both.
//!
//! A frame is a little-endian `u32` length and then one encoded value. Descriptors travel with a
//! frame's first byte. Both ends come from one build, so the format carries no version.
#![allow(dead_code, reason = "each end uses its half")]

use std::ffi::OsString;
use std::net::SocketAddrV4;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// The descriptor on which PID 1 finds its control socket to the supervisor.
pub const CONTROL_FD: i32 = 3;
pub const MAX_FDS: usize = 4;
/// The size limit of a request, which is above the kernel's for arguments and environment.
pub const MAX_REQUEST_SIZE: usize = 16 << 20;
pub const MAX_EVENT_SIZE: usize = 1 << 20;
/// The command that init carries out itself, to read and write files.
pub const FILE_COMMAND: &str = "immure:file";
/// The variables that init sets for a named user, where the program's environment lacks them.
pub const USER_VARIABLES: [&str; 3] = ["HOME", "USER", "LOGNAME"];

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;
}

pub fn encode(value: &impl Wire) -> Vec<u8> {
    let mut out = Vec::new();
    value.put(&mut out);
    out
}

pub fn decode<T: Wire>(mut bytes: &[u8]) -> Option<T> {
    T::take(&mut bytes).filter(|_| bytes.is_empty())
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

numbers!(u8, u16, u32, i32, u64);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u8::take(input).filter(|byte| *byte < 2).map(|byte| byte == 1)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl Wire for OsString {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Vec::take(input).map(Self::from_vec)
    }
}

impl Wire for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_os_str().to_owned().put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        OsString::take(input).map(Self::from)
    }
}

impl Wire for SocketAddrV4 {
    fn put(&self, out: &mut Vec<u8>) {
        self.ip().to_bits().put(out);
        self.port().put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self::new(u32::take(input)?.into(), u16::take(input)?))
    }
}

macro_rules! record {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(input)?,)* })
            }
        }
    };
}

macro_rules! message {
    ($(#[$doc:meta])* enum $name:ident {
        $($(#[$variant_doc:meta])* $tag:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $name { $($(#[$variant_doc])* $variant $({ $($field: $type),* })?,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some(Self::$variant $({ $($field: Wire::take(input)?),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

record! {
    struct Program {
        argv: Vec<OsString>,
        /// `NAME=value` entries.
        env: Vec<OsString>,
        cwd: PathBuf,
    }
}

record! {
    struct Window {
        rows: u16,
        columns: u16,
        width: u16,
        height: u16,
    }
}

record! {
    /// A private terminal for standard input and output.
    struct Terminal {
        window: Window,
        takes_stderr: bool,
    }
}

record! {
    struct Rlimit {
        resource: u32,
        value: u64,
    }
}

record! {
    /// Shows the files of a source's owner as those of `id`.
    struct Idmap {
        id: u32,
        required: bool,
    }
}

record! {
    /// What a process at the gate reports about itself, where the host cannot read it.
    struct Inside {
        uid: u32,
        no_new_privs: bool,
        seccomp: bool,
        lists_root: bool,
        status: Vec<u8>,
        mountinfo: Vec<u8>,
    }
}

record! {
    struct Ids {
        uid: u32,
        gid: u32,
    }
}

record! {
    /// From `sudo` inside to init. Carries standard input, output and error.
    struct SudoRequest {
        user: OsString,
        umask: u32,
        program: Program,
    }
}

record! {
    /// What [`FILE_COMMAND`] prints about one file.
    struct FileEntry {
        name: OsString,
        mode: u32,
        size: u64,
        modified_ms: u64,
        target: Option<PathBuf>,
    }
}

message! {
    /// Why a process did not become its program.
    enum StartFailure {
        0 => Directory { errno: i32 },
        1 => Program { errno: i32 },
        2 => UnknownUser,
        /// The sandbox has only the worker's user.
        3 => OneUser,
    }
}

message! {
    /// One step of the launcher, which prepares private namespaces and then becomes the engine.
    enum Step {
        /// Clones the mount at `path`, following no link, and keeps it for `Attach`.
        0 => Pin { path: PathBuf, recursive: bool, read_only: bool, idmap: Option<Idmap> },
        /// Pins this process's own cgroup directory, read-only.
        1 => PinOwnCgroup,
        /// Drops root's groups and takes `id` as uid and gid.
        2 => Become { id: u32 },
        /// Enters a new user and mount namespace, and reports `Entered`.
        3 => Enter,
        4 => Tmpfs { path: PathBuf },
        /// Mounts the oldest pin that is left at `path`.
        5 => Attach { path: PathBuf },
        6 => Overlay { path: PathBuf, options: OsString },
        7 => Directory { path: PathBuf },
        8 => File { path: PathBuf, bytes: Vec<u8> },
        10 => Link { path: PathBuf, target: PathBuf },
        11 => Exec { program: Program },
        /// Enters a new mount namespace alone, which only root may.
        12 => EnterMounts,
        13 => Limit { limit: Rlimit },
        /// Leaves the remaining steps to a process in a new PID namespace, which ends if that fails.
        14 => Guard,
        15 => Devpts { path: PathBuf, options: OsString },
        /// Enters the network namespace that came with the steps, and the user namespace that owns it.
        16 => JoinNetwork,
        /// Sends netlink messages, of which `acknowledged` ask for an answer.
        17 => Netlink { protocol: i32, messages: Vec<u8>, acknowledged: u32 },
        /// Reports a UDP socket, which shares its port with a server of the worker's that asks to.
        18 => BindDatagrams { address: SocketAddrV4 },
        /// Reports a TCP listener that takes the connections which are diverted to it.
        19 => BindTransparent { address: SocketAddrV4 },
    }
}

message! {
    /// From the supervisor to PID 1.
    enum InitRequest {
        /// Forks a process that waits on its gate socket for a [`Program`]. Carries that socket,
        /// then standard input, output and error. An `observed` process lets the host read it, and
        /// any other has a subreaper above it.
        0 => Spawn { id: u32, observed: bool, terminal: Option<Terminal>, rlimits: Vec<Rlimit>, user: Option<OsString> },
        /// Signals the process group of `id`. SIGKILL ends all that a further command has started.
        1 => Signal { id: u32, signal: i32 },
        2 => Resize { id: u32, window: Window },
        /// Asks for a new TCP socket of the worker's network namespace.
        3 => Socket { ipv6: bool },
        /// Installs a seccomp filter on init. A Landlock ruleset that comes with it is for init's
        /// children. An observed process then adds its own account to `Ready`.
        4 => Confine { filter: Vec<u8> },
        /// Carries three pipes, for the next connection to `address`.
        5 => Accept { address: SocketAddrV4 },
        /// Carries three pipes, for a new connection to `address`.
        6 => Dial { address: SocketAddrV4 },
        /// Signals every other process of the PID namespace.
        7 => SignalAll { signal: i32 },
        /// Answered once init has passed on what its bridges have for the host.
        8 => Echo,
        /// Replaces the deadline: SIGTERM to all after the first time, and init's exit after the second.
        9 => Deadline { terminate_ms: Option<u64>, kill_ms: u64 },
        /// Says whether the supervisor may be pausing the processes, which init must then not undo.
        10 => AllowPause { is_allowed: bool },
        /// Has every later process run as `main` or as a user that is named, under these `filters`.
        11 => Users { main: Ids, filters: Vec<Vec<u8>>, rlimits: Vec<Rlimit> },
    }
}

message! {
    /// From the launcher, from PID 1, or from a process at its gate.
    enum InitEvent {
        /// Carries the launcher's user namespace.
        0 => Entered,
        1 => StepFailed { index: u32, errno: i32 },
        /// The sender is ready; the kernel adds its pid.
        2 => Ready { inside: Option<Inside> },
        /// `status` is as from `waitpid`. `alone` says that PID 1 has no child left.
        3 => Exited { id: u32, status: i32, alone: bool, is_overdue: bool },
        /// Carries the socket, unless there was none to be had.
        4 => Socket,
        /// On a gate socket: the process could not be made.
        5 => SpawnFailed { errno: i32 },
        6 => Signalled { count: u32 },
        7 => Echo,
        /// On a gate socket: the process is ending without having run its program.
        8 => NotRun { failure: StartFailure },
    }
}
