//! The methods about the connection itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::Call;
use super::limits::{LIMITS, Limits, VERSION};
use super::message::Empty;
use crate::base::{ErrorKind, Result};
use crate::host::process::Handle;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hello {
    /// The version of the protocol that the client speaks.
    version: u32,
    /// The server ends when this process does, even if another holds its standard input open.
    owner: Option<i32>,
}

#[derive(Serialize, JsonSchema)]
pub struct Welcome {
    version: u32,
    /// The version of immure.
    immure: &'static str,
    limits: Limits,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// The id of a request. One that has its reply is ignored.
    request: Value,
}

/// An open process or file.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Opened {
    pub handle: String,
}

pub async fn hello(call: Call, Hello { version, owner }: Hello) -> Result<Welcome> {
    if version != VERSION {
        return Err(ErrorKind::Unsupported
            .error(format!("this immure speaks version {VERSION} of the protocol, not {version}"))
            .remedy("use the executable that came with the client"));
    }
    if let Some(pid) = owner {
        let owner = Handle::open(pid).ok().flatten().ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("there is no process {pid} to own the sandboxes"))
                .remedy("give the client's own pid")
        })?;
        tokio::task::spawn_local(async move {
            let _ = owner.ended().await;
            call.state.ending.cancel();
        });
    }
    Ok(Welcome { version, immure: env!("CARGO_PKG_VERSION"), limits: LIMITS })
}

pub async fn cancel(call: Call, Cancel { request }: Cancel) -> Result<Empty> {
    if let Some(token) = call.state.requests.borrow().get(&request.to_string()) {
        token.cancel();
    }
    Ok(Empty {})
}

pub async fn release(call: Call, Opened { handle }: Opened) -> Result<Empty> {
    call.state.handles.remove(&handle);
    Ok(Empty {})
}
