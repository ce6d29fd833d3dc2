//! Copies files and directories into a live sandbox, and out of any attempt.
//!
//! A live sandbox is reached through its own `tar`, so that the confinement decides what a path
//! means, on every engine and host. What comes out is treated as hostile.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::path::Path;

use tar::EntryType;

use super::review;
use crate::base::{Error, ErrorKind, Result, ResultExt, runtime, text};
use crate::sandbox::Command;
use crate::store::{AttemptDir, ResolvedPolicy};
use crate::workspace::{Download, RelPath};

const MAX_ENTRIES: usize = 1_000_000;
/// The most bytes of an archive that may lie between two files, as a long name does.
const MAX_HEADER: u64 = 1 << 20;
const EXPAND_HOME: &str =
    r#"case $1 in "~" | "~/"*) to=$HOME${1#"~"} ;; /*) to=$1 ;; *) to=./$1 ;; esac"#;
/// Unpacks `entry` beside its place and renames it, so that nobody reads half a file.
const RECEIVE: &str = r#"
if [ -d "$to" ]; then to=$to/$2; fi
if [ -d "$to" ]; then echo "$to is a directory that exists" >&2; exit 1; fi
mkdir -p "${to%/*}/"; staging=$(mktemp -d "${to%/*}/.immure-cp-XXXXXX"); trap 'rm -rf "$staging"' EXIT
tar -xof - -C "$staging"; test -e "$staging/whole"; mv -f "$staging/entry" "$to""#;
const SEND: &str = r#"
if [ -d "$to" ] && [ ! -L "$to" ]; then cd "$to"; exec tar -cf - .; fi
cd "${to%/*}/"; exec tar -cf - "./${to##*/}""#;

/// Copies the host's `source` to `target` inside, or into `target` if that is a directory.
pub fn copy_in(attempt: &AttemptDir, source: &Path, target: &Path) -> Result<()> {
    let unreadable = || format!("cannot read {}", text::shell_word(source));
    let real = source
        .canonicalize()
        .with_context(unreadable)
        .map_err(|error| error.with_kind(ErrorKind::NotFound))?;
    let name = source.file_name().or(real.file_name()).unwrap_or_default();
    let pack = |stdin: PipeWriter, _| {
        let mut archive = tar::Builder::new(io::BufWriter::new(stdin));
        archive.follow_symlinks(false);
        if real.is_dir() {
            archive.append_dir_all("entry", &real)
        } else {
            archive.append_path_with_name(&real, "entry")
        }?;
        // An archive that ends early is valid too, so a last entry shows that it did not.
        let mut mark = tar::Header::new_gnu();
        mark.set_size(0);
        archive.append_data(&mut mark, "whole", io::empty())?;
        io::Write::flush(&mut archive.into_inner()?)
    };
    run_inside(attempt, RECEIVE, [target.into(), name.into()].into(), pack)
        .with_context(|| format!("cannot copy {} in", text::shell_word(source)))
}

/// Copies the worker's `source` to the host's `target`, or into `target` if that is a directory.
/// Returns the paths below it that were left out.
pub fn copy_out(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
    source: &Path,
    target: &Path,
) -> Result<Vec<RelPath>> {
    let target = match source.file_name().filter(|_| target.is_dir()) {
        Some(name) => target.join(name),
        None => target.to_owned(),
    };
    let (download, failed) =
        (Download::new(&target)?, || format!("cannot copy {} out", text::shell_word(source)));
    if checkpoint.is_none() && attempt.is_live() {
        let mut top = RelPath::default();
        let unpack = |_, stdout| unpack(stdout, &download).map(|found| top = found);
        run_inside(attempt, SEND, vec![source.into()], unpack).with_context(failed)?;
        return download.finish(&top);
    }
    let _settled = checkpoint.is_none().then(|| attempt.settled()).transpose()?;
    let (workspace, evidence) = (review::open(attempt, checkpoint)?, attempt.evidence()?);
    let (ResolvedPolicy { cwd, policy, .. }, top) =
        (ResolvedPolicy::read(&attempt.dir())?, RelPath::default());
    let cwd = top.resolve(cwd.as_ref(), evidence.checkout.as_ref()).unwrap_or_default();
    // These are the places at which the worker saw the two.
    let root = policy.workspace_target().unwrap_or(evidence.checkout.as_ref());
    let home = match &evidence.user {
        Some(user) => Path::new(&user.home),
        None => attempt.store().context().home()?,
    };
    let absolute = source.strip_prefix("~").map_or(source.into(), |rest| home.join(rest));
    let path = match (
        cwd.resolve(&absolute, root),
        top.resolve(&absolute, home).filter(|_| absolute.is_absolute()),
        &workspace,
    ) {
        (Some(path), _, Some(workspace)) => {
            download.add_from_workspace(workspace, &path).map(|()| path)
        }
        (None, Some(path), _) => {
            let kept = workspace.and_then(|workspace| workspace.home_at_checkpoint());
            download.add_from_dir(&kept.unwrap_or_else(|| attempt.home_dir()), &path).map(|()| path)
        }
        (in_tree, ..) => {
            let cause = if in_tree.is_some() {
                "the attempt changed nothing, and kept no tree"
            } else {
                "only the workspace and the home can be read without a worker"
            };
            return Err(ErrorKind::NotFound
                .error(failed())
                .because(cause)
                .remedy("copy it while the attempt runs"));
        }
    };
    download.finish(&path.with_context(failed)?)
}

/// Runs `script` inside, with `$to` set to the first of `args`, while `transfer` has its input and
/// output.
fn run_inside(
    attempt: &AttemptDir,
    script: &str,
    args: Vec<OsString>,
    transfer: impl FnOnce(PipeWriter, PipeReader) -> io::Result<()>,
) -> Result<()> {
    let shell = ["sh".into(), "-ec".into(), format!("{EXPAND_HOME}{script}").into(), "cp".into()];
    let command = Command { argv: shell.into_iter().chain(args).collect(), ..Command::default() };
    runtime::block_on(async {
        let (process, pipes) = attempt.exec(command).await?;
        let stderr = std::thread::spawn(move || {
            let (mut stderr, mut start) = (pipes.stderr, Vec::new());
            let _ = stderr
                .by_ref()
                .take(4096)
                .read_to_end(&mut start)
                .and_then(|_| io::copy(&mut stderr, &mut io::sink()));
            start
        });
        let stdin = pipes.stdin.ok_or_else(|| Error::new("the command has no input"))?;
        match transfer(stdin, pipes.stdout) {
            Err(cause)
                if !matches!(
                    cause.kind(),
                    io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof
                ) =>
            {
                Err(Error::new(text::escape(cause.to_string())))
            }
            transferred if process.outcome().await?.status == 0 => {
                transferred.context("the transfer was cut short")
            }
            _ => Err(Error::new("the sandbox refused")
                .because(text::escape_bytes(stderr.join().unwrap_or_default().trim_ascii()))
                .remedy("check the path; the sandbox needs `sh` and `tar`")),
        }
    })
}

/// Adds an archive's entries to `download`, and returns the path of its first.
fn unpack(archive: PipeReader, download: &Download) -> io::Result<RelPath> {
    let allowed = std::cell::Cell::new(MAX_HEADER);
    let mut archive = tar::Archive::new(Rationed(io::BufReader::new(archive), &allowed));
    let mut first = None;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let (path, link) =
            (entry.path()?.into_owned(), entry.link_name()?.unwrap_or_default().into_owned());
        if count >= MAX_ENTRIES {
            return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
        }
        download.reserve(entry.size())?;
        allowed.set(entry.size().saturating_add(MAX_HEADER));
        first.get_or_insert_with(|| {
            RelPath::default().resolve(&path, "/".as_ref()).unwrap_or_default()
        });
        match entry.header().entry_type() {
            EntryType::Directory if path == Path::new(".") => {}
            EntryType::Directory => download.add_dir(&path)?,
            EntryType::Regular => {
                let mut file = download.add_file(&path, entry.header().mode()?)?;
                io::copy(&mut entry, &mut file)?;
            }
            EntryType::Link => download.add_hard_link(&path, &link)?,
            EntryType::Symlink => download.add_symlink(&path, &link)?,
            // As a link that leads out, it is dropped and reported.
            _ => download.add_symlink(&path, "/".as_ref())?,
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    first.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// A reader that fails once it has given the bytes that it is allowed. The tar crate would hold a
/// name of any length in memory.
struct Rationed<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.set(
            self.1
                .get()
                .checked_sub(read as u64)
                .ok_or_else(|| io::Error::other("a header is too long"))?,
        );
        Ok(read)
    }
}
