//! `file`: one file or directory of a live attempt, from inside its confinement.

use std::io;
use std::path::PathBuf;

use super::console::Console;
use super::output;
use crate::base::{Context, Result, ResultExt, runtime};
use crate::service::files::{FileInfo, FileKind, SandboxPath};
use crate::store::{Intent, Store};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Copy a file to standard output
    Read(Place),
    /// Copy standard input to a file, and make its parents
    Write {
        #[command(flatten)]
        place: Place,
        /// Add to its end
        #[arg(long)]
        append: bool,
        /// Set its permission bits
        #[arg(long, value_name = "OCTAL", value_parser = octal)]
        mode: Option<u32>,
    },
    /// Describe a file
    Stat(Place),
    /// Describe a directory's entries
    List(Place),
    /// Make a directory and its parents
    Mkdir(Place),
    /// Remove a file or an empty directory
    Remove {
        #[command(flatten)]
        place: Place,
        /// Also remove what the directory holds
        #[arg(long, short)]
        recursive: bool,
    },
    /// Rename a file or a directory
    Rename {
        #[command(flatten)]
        place: Place,
        /// Its new path
        to: PathBuf,
    },
}

#[derive(clap::Args)]
struct Place {
    /// A name, a prefix of an id, or `last`: the newest attempt of this checkout
    attempt: String,
    /// The path inside, relative to the worker's directory
    path: PathBuf,
    /// Act as this user, in an attempt that was started with --user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Give descriptions and errors as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { verb }: Args) -> Result<u8> {
    use Verb::{List, Mkdir, Read, Remove, Rename, Stat, Write};
    let (Read(place)
    | Write { place, .. }
    | Stat(place)
    | List(place)
    | Mkdir(place)
    | Remove { place, .. }
    | Rename { place, .. }) = &verb;
    let attempt = &Store::open(&Context::of_process())?.find(&place.attempt, Intent::Change)?;
    let file = SandboxPath { attempt, path: &place.path, user: place.user.clone() };
    let work = async {
        match &verb {
            Read(_) => read(&file).await,
            Write { append, mode, .. } => {
                file.write(*append, *mode).await?.write_all_of(io::stdin()).await
            }
            Stat(_) if place.json => output::json(&file.stat(false).await?),
            Stat(_) => show(vec![file.stat(false).await?]),
            List(_) if place.json => output::json(&file.list().await?),
            List(_) => show(file.list().await?),
            Mkdir(_) => file.make_dir().await,
            Remove { recursive, .. } => file.remove(*recursive).await,
            Rename { to, .. } => file.rename(to.clone()).await,
        }
    };
    runtime::block_on(work).map(|()| 0)
}

/// The worker chose the bytes, so on a terminal they pass the same filter as its output.
async fn read(file: &SandboxPath<'_>) -> Result<()> {
    let (mut file, console) = (file.read().await?, Console::open(false)?);
    let [mut stdout, _] = console.sinks();
    while let Some(chunk) = file.next().await? {
        match stdout.write_all(&chunk) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to standard output")?,
        }
    }
    Ok(())
}

fn show(entries: Vec<FileInfo>) -> Result<()> {
    let row = |FileInfo { name, kind, mode, size, target, .. }| {
        let name = match (kind, target) {
            (FileKind::Directory, _) => format!("{name}/"),
            (_, Some(target)) => format!("{name} -> {target}"),
            _ => name,
        };
        [format!("{mode:04o}"), size.to_string(), name]
    };
    output::print(output::table(["MODE", "BYTES", "NAME"], entries.into_iter().map(row)))
}

fn octal(text: &str) -> Result<u32, String> {
    u32::from_str_radix(text, 8).map_err(|_| "write it in octal, such as 755".into())
}
