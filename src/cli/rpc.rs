//! `rpc`: serve sandboxes on standard input and output.

use crate::base::{Context, Result};

pub fn run() -> Result<u8> {
    super::run::configure_process();
    crate::rpc::serve(&Context::of_process()).map(|()| 0)
}
