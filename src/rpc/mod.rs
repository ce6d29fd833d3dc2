//! JSON-RPC 2.0 on standard input and output.

use crate::base::{Context, ErrorKind, Result};

pub fn serve(_: &Context) -> Result<()> {
    Err(ErrorKind::Unsupported.error("this build has no methods"))
}
