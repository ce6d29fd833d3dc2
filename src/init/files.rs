//! Reads and writes files for the host, as a command inside that needs no program of the root's.
//!
//! So the confinement decides what a path means. The exit status is the errno, or 0.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::frames;
use crate::wire::{self, FileEntry};

const O_NONBLOCK: i32 = 0o4000;

pub fn main(args: &[OsString]) -> i32 {
    run(args).err().as_ref().map_or(0, frames::errno)
}

fn run(args: &[OsString]) -> io::Result<()> {
    let [verb, path, options @ ..] = args else { return Err(io::ErrorKind::InvalidInput.into()) };
    let (path, has) = (Path::new(path), |name: &str| options.iter().any(|option| option == name));
    let stream = |fd: std::os::fd::BorrowedFd| fd.try_clone_to_owned().map(File::from);
    // Without O_NONBLOCK, opening a FIFO would wait for its other end.
    let open = |how: &mut OpenOptions| how.custom_flags(O_NONBLOCK).open(path);
    match (verb.to_str().unwrap_or_default(), options.first()) {
        ("read", _) => {
            let mut file = open(OpenOptions::new().read(true))?;
            io::copy(&mut file, &mut stream(io::stdout().as_fd())?).map(drop)
        }
        ("write", _) => {
            if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
                fs::create_dir_all(parent)?;
            }
            let append = has("append");
            let mut file =
                open(OpenOptions::new().write(true).create(true).append(append).truncate(!append))?;
            let mode = options.iter().find_map(|word| u32::from_str_radix(word.to_str()?, 8).ok());
            mode.map(|mode| file.set_permissions(fs::Permissions::from_mode(mode))).transpose()?;
            io::copy(&mut stream(io::stdin().as_fd())?, &mut file).map(drop)
        }
        ("stat", _) => {
            let found = if has("follow") { path.metadata() } else { path.symlink_metadata() }?;
            report(&mut io::stdout().lock(), path, path.file_name().unwrap_or_default(), &found)?;
            io::stdout().flush()
        }
        ("list", _) => {
            let mut out = BufWriter::new(stream(io::stdout().as_fd())?);
            for entry in path.read_dir()? {
                let entry = entry?;
                // It may have been removed meanwhile.
                if let Ok(found) = entry.metadata() {
                    report(&mut out, &entry.path(), &entry.file_name(), &found)?;
                }
            }
            out.flush()
        }
        ("mkdir", _) => fs::create_dir_all(path),
        ("remove", _) => match path.symlink_metadata()?.is_dir() {
            true if has("recursive") => fs::remove_dir_all(path),
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        },
        ("rename", Some(to)) => fs::rename(path, to),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn report(out: &mut impl Write, path: &Path, name: &OsStr, found: &Metadata) -> io::Result<()> {
    out.write_all(&wire::encode(&FileEntry {
        name: name.into(),
        mode: found.mode(),
        size: found.size(),
        modified_ms: (found.mtime().saturating_mul(1000) + found.mtime_nsec() / 1_000_000).max(0)
            as u64,
        target: found.is_symlink().then(|| path.read_link().ok()).flatten(),
    }))
}
