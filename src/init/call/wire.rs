//! The messages between `immure call` inside and the relay. Both sides compile this file.
//!
//! A message is `IMC1`, its length, and fields that each follow their own length. Lengths are 32
//! bits, big-endian. The client sends a request, reads a reply, and answers it with one byte.
#![allow(dead_code, reason = "each side uses its half")]

use std::io::{self, Read};

pub const PORT_VARIABLE: &str = "IMMURE_CALL_PORT";
/// The exit status with which immure itself refuses or fails.
pub const REFUSED: u8 = 125;
/// From the client: the whole reply has arrived.
pub const RECEIVED: u8 = 6;

pub const HEAD: usize = 8;
pub const MAX_REQUEST: usize = 128 << 10;
/// For each of a command's two streams.
pub const MAX_OUTPUT: usize = 1 << 20;
pub const MAX_KEY: usize = 256;
const MAX_REPLY: usize = 16 << 20;
const MAX_FIELDS: usize = 256;
const MAGIC: &[u8; 4] = b"IMC1";

/// The bytes between the relay and the keeper of a host command.
pub mod keep {
    pub const READY: u8 = b'r';
    pub const GO: u8 = b'g';
    /// As `GO`, and the command's standard output, which is a socket, is its standard input too.
    pub const GO_DUPLEX: u8 = b'd';
    /// Followed by the status as a shell gives it. No descendant is left.
    pub const EXITED: u8 = b'x';
    /// Followed by the errno.
    pub const NOT_STARTED: u8 = b'n';
}

#[derive(Debug, Clone, PartialEq)]
pub enum CallRequest {
    Call(Call),
    Grants { json: bool },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    pub grant: String,
    pub key: Option<String>,
    /// No name comes twice.
    pub values: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CallReply {
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl CallRequest {
    pub fn encode(&self) -> Vec<u8> {
        let fields = match self {
            Self::Grants { json } => vec!["grants", if *json { "json" } else { "text" }],
            Self::Call(Call { grant, key, values }) => {
                ["call", grant, key.as_deref().unwrap_or("")]
                    .into_iter()
                    .chain(values.iter().flat_map(|(name, value)| [name.as_str(), value]))
                    .collect()
            }
        };
        message(&fields)
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let fields = fields(body)?.into_iter().map(|field| str::from_utf8(field).ok());
        match *fields.collect::<Option<Vec<_>>>()? {
            ["grants", format @ ("json" | "text")] => Some(Self::Grants { json: format == "json" }),
            ["call", grant, key, ref rest @ ..] if key.len() <= MAX_KEY => {
                let (pairs, []) = rest.as_chunks::<2>() else { return None };
                let repeats = |at: usize| pairs[..at].iter().any(|[name, _]| *name == pairs[at][0]);
                (!(0..pairs.len()).any(repeats)).then(|| {
                    Self::Call(Call {
                        grant: grant.into(),
                        key: (!key.is_empty()).then(|| key.into()),
                        values: pairs.iter().map(|[n, v]| (n.to_string(), v.to_string())).collect(),
                    })
                })
            }
            _ => None,
        }
    }
}

impl CallReply {
    pub fn encode(&self) -> Vec<u8> {
        message(&[&[self.status][..], &self.stdout, &self.stderr])
    }

    pub fn read(mut from: impl Read) -> io::Result<Self> {
        let mut head = [0; HEAD];
        from.read_exact(&mut head)?;
        let mut body = vec![0; body_length(head, MAX_REPLY).ok_or(io::ErrorKind::InvalidData)?];
        from.read_exact(&mut body)?;
        match fields(&body).as_deref() {
            Some(&[&[status], stdout, stderr]) => {
                Ok(Self { status, stdout: stdout.into(), stderr: stderr.into() })
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// The length of the body that follows `head`, if it is a head and that is at most `limit`.
pub fn body_length(head: [u8; HEAD], limit: usize) -> Option<usize> {
    let length = u32::from_be_bytes(head.strip_prefix(MAGIC)?.try_into().ok()?) as usize;
    (length <= limit).then_some(length)
}

fn message(fields: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let length = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes();
    let total = fields.iter().map(|field| 4 + field.as_ref().len()).sum();
    let mut bytes = [*MAGIC, length(total)].concat();
    for field in fields {
        bytes.extend(length(field.as_ref().len()));
        bytes.extend(field.as_ref());
    }
    bytes
}

fn fields(mut body: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !body.is_empty() && fields.len() < MAX_FIELDS {
        let (length, rest) = body.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        body = rest;
    }
    body.is_empty().then_some(fields)
}
