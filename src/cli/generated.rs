//! Commands that print what is generated from the code: schemas, completions and man pages.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use schemars::generate::SchemaSettings;

use super::output;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::Policy;
use crate::record::{Event, Evidence};
use crate::service::batch::TaskResult;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print the JSON Schema of a format
    Schema {
        #[arg(required_unless_present = "dir")]
        format: Option<Format>,
        /// Write every schema into DIR instead
        #[arg(long, conflicts_with = "format")]
        dir: Option<PathBuf>,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page of immure, or of one command
    Man {
        command: Vec<String>,
        /// Write every page into DIR instead, such as ~/.local/share/man/man1
        #[arg(long, conflicts_with = "command")]
        dir: Option<PathBuf>,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Format {
    /// A policy file or the configuration
    Policy,
    /// What `inspect --json` prints
    Evidence,
    /// A line of `run --events`
    Events,
    /// The methods of `immure rpc`
    Rpc,
    /// A line of `immure batch`
    Batch,
}

pub fn run(command: Command, mut cli: clap::Command) -> Result<u8> {
    match command {
        Command::Schema { dir: Some(dir), .. } => write_schemas(&dir),
        Command::Schema { format, .. } => output::print(schema(format.unwrap_or(Format::Policy))),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli, "immure", &mut script);
            output::print(script)
        }
        Command::Man { dir: Some(dir), .. } => (std::fs::create_dir_all(&dir))
            .and_then(|()| clap_mangen::generate_to(cli, &dir))
            .with_context(|| format!("cannot write to {}", dir.display())),
        Command::Man { command, .. } => output::print(man_page(&command, cli)?),
    }
    .map(|()| 0)
}

/// Generates one schema. A policy's schema says what immure reads, and the others what it writes.
fn schema(format: Format) -> String {
    let written = || SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schema = match format {
        Format::Policy => {
            SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<Policy>()
        }
        Format::Evidence => written().into_root_schema_for::<Evidence>(),
        Format::Events => written().into_root_schema_for::<Event>(),
        Format::Rpc => crate::rpc::schema(),
        Format::Batch => written().into_root_schema_for::<TaskResult>(),
    };
    format!("{:#}\n", schema.as_value())
}

fn write_schemas(dir: &Path) -> Result<()> {
    let write = |format: &Format| {
        std::fs::write(dir.join(format!("{format:?}.json").to_lowercase()), schema(*format))
    };
    (std::fs::create_dir_all(dir)
        .and_then(|()| Format::value_variants().iter().try_for_each(write)))
    .with_context(|| format!("cannot write to {}", dir.display()))
}

fn man_page(words: &[String], cli: clap::Command) -> Result<Vec<u8>> {
    let mut top = cli.disable_help_subcommand(true);
    top.build();
    let command = words.iter().try_fold(&top, |command, word| command.find_subcommand(word));
    let command = command.ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("there is no command {}", words.join(" ")))
            .remedy("`immure --help` lists them")
    })?;
    let mut page = Vec::new();
    clap_mangen::Man::new(command.clone()).render(&mut page).context("cannot render the page")?;
    Ok(page)
}
