//! The protocol's version, and the limits that `hello` states.

use schemars::JsonSchema;
use serde::Serialize;

use crate::service::exec::MAX_COMMAND;
use crate::service::files::MAX_LISTING;

/// Methods, optional parameters and fields can be added within a version.
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[schemars(rename = "ProtocolLimits")]
pub struct Limits {
    /// The bytes of one line from the client.
    pub message: usize,
    /// The requests that await their reply.
    pub requests: usize,
    /// The bytes of those requests together.
    pub request_bytes: usize,
    /// The bytes of replies that the client may leave unread before no more requests are read.
    pub unread_bytes: usize,
    /// The processes and files that are open.
    pub handles: usize,
    /// The bytes of each stream that `exec` can be asked to collect.
    pub output: usize,
    /// The bytes of a command's arguments and variables.
    pub command: usize,
    /// The bytes of a directory's listing, of which an entry takes about 25 and its name.
    pub listing: usize,
    /// The latest events that are kept for each sandbox.
    pub events: usize,
}

pub const LIMITS: Limits = Limits {
    message: 128 << 20,
    requests: 4096,
    request_bytes: 512 << 20,
    unread_bytes: 8 << 20,
    handles: 4096,
    output: 128 << 20,
    command: MAX_COMMAND,
    listing: MAX_LISTING.0 as usize,
    events: 2048,
};
