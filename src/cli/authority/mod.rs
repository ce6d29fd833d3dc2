//! Commands that change and read authority.

use crate::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> Result<u8> {
    match command {}
}
