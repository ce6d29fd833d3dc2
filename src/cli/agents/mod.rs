//! Commands for policies, and the live view.

use crate::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> Result<u8> {
    match command {}
}
