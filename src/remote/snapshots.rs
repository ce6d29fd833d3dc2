//! Keeps a batch's checkout on the server, so that it is sent to a node only once.
//!
//! A snapshot is a packed tree, named by its hash. The directory may be shared with other pods, so
//! the hash is checked at each use.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::link::{self, Link, Stream};
use super::transfer;
use crate::base::text::is_hex;
use crate::base::{Error, ErrorKind, Result, ResultExt, dirs};
use crate::store::Store;
use crate::workspace;

/// Names the directory of snapshots, in place of the one in the state.
pub const VARIABLE: &str = "IMMURE_SNAPSHOTS";
/// A snapshot that was not used for this long is removed by the next server.
const LIFETIME: Duration = Duration::from_hours(1);

fn directory(store: &Store) -> PathBuf {
    store.context().path(VARIABLE).unwrap_or_else(|| store.root().join("snapshots"))
}

/// Packs the tree at `root` into `file`. Returns the hash.
pub fn pack(root: &Path, file: &File) -> Result<String> {
    let mut out = Hashed(BufWriter::new(file), Sha256::new());
    workspace::send_tree(root, &mut out).map(|()| hex::encode(out.1.finalize()))
}

/// Unpacks the snapshot `sha256` at `root`. It answers first whether the client has to send it.
pub async fn receive(
    store: &Store,
    sha256: &str,
    root: PathBuf,
    link: &Link,
    stream: &mut Stream,
) -> Result<()> {
    if !is_hex(sha256, 64) {
        return Err(ErrorKind::InvalidInput.error("that is not a hash"));
    }
    let (path, room) = (directory(store).join(sha256), transfer::room_in(store.root()));
    let unpack = {
        let (root, sha256) = (root.clone(), sha256.to_owned());
        move |mut file: &File| {
            file.rewind().context("cannot read the snapshot")?;
            let mut input = Hashed(BufReader::new(file), Sha256::new());
            workspace::receive_tree(&mut input, &root, room)?;
            match hex::encode(input.1.finalize()) == sha256 {
                true => Ok(()),
                false => Err(Error::new("the snapshot does not have its hash")),
            }
        }
    };
    // Those who start together wait here for the one who is being sent it.
    let (try_kept, spare) = (unpack.clone(), store.root().to_owned());
    let lacking = spawn_blocking(move || {
        let file = open(&path).or_else(|_| tempfile::tempfile_in(spare))?;
        let _ = (file.lock_shared(), file.set_modified(SystemTime::now()));
        let is_whole = try_kept(&file).is_ok()
            || (file.unlock().and_then(|()| file.lock()).is_ok() && try_kept(&file).is_ok());
        (&file).rewind()?;
        if is_whole { Ok(None) } else { file.set_len(0).map(|()| Some(file)) }
    });
    let failed = "cannot keep the snapshot";
    let lacking = lacking.await.context(failed)?.context(failed)?;
    link::send(stream, &Ok::<_, Error>(lacking.is_some())).await?;
    let Some(file) = lacking else { return Ok(()) };
    transfer::receive_file(link, stream, &file, room).await.context(failed)?;
    spawn_blocking(move || unpack(&file)).await.context(failed)?
}

fn open(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    path.parent().map(dirs::create_private);
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Removes the snapshots that no batch has used lately.
pub fn remove_unused(store: &Store) {
    for path in dirs::entries(&directory(store)) {
        let used = path.symlink_metadata().and_then(|found| found.modified());
        let is_snapshot = path.file_name().is_some_and(|name| name.len() == 64);
        if is_snapshot && used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > LIFETIME)) {
            let _ = fs::remove_file(path);
        }
    }
}

/// A reader or a writer, with the hash of what has passed.
struct Hashed<T>(T, Sha256);

impl<T: Read> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.update(&buffer[..*read]))
    }
}

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
