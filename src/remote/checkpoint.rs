//! Brings a live worker's files back as they were at one moment.
//!
//! The worker is paused only while the server packs them, and not while they travel.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::link::{self, Link, Stream};
use super::protocol::{Hashes, StreamRequest, Tree};
use super::{snapshots, transfer};
use crate::base::{Result, ResultExt};
use crate::sandbox::Sandbox;
use crate::supervisor::checkpoints::pause;

/// The server's answer. The trees that it lists follow, in order.
#[derive(Serialize, Deserialize)]
struct Frozen {
    paused: Duration,
    /// Each with its hash and its packed length.
    changed: Vec<(Tree, String, u64)>,
}

/// Sends those of the `trees` whose hash the client does not know. They are packed in `spool`.
pub async fn send(
    sandbox: Arc<dyn Sandbox>,
    trees: Vec<(Tree, PathBuf)>,
    spool: PathBuf,
    known: Hashes,
    stream: &mut Stream,
) -> Result<()> {
    const FAILED: &str = "cannot pack the worker's files";
    let runtime = tokio::runtime::Handle::current();
    let pack = move || -> Result<(Frozen, Vec<File>)> {
        let (mut changed, mut files) = (Vec::new(), Vec::new());
        let (began, _paused) = (Instant::now(), pause(&sandbox, &runtime).context(FAILED)?);
        for (tree, root) in trees {
            let mut file = tempfile::tempfile_in(&spool).context(FAILED)?;
            let hash = snapshots::pack(&root, &file)?;
            if known.get(&tree) != Some(&hash) {
                changed.push((tree, hash, file.stream_position().context(FAILED)?));
                files.push(file.rewind().map(|()| file).context(FAILED)?);
            }
        }
        Ok((Frozen { paused: began.elapsed(), changed }, files))
    };
    let packed = tokio::task::spawn_blocking(pack).await.context(FAILED).flatten();
    link::send(stream, &packed.as_ref().map(|(frozen, _)| frozen)).await?;
    for file in packed?.1 {
        transfer::send_file(&file, stream).await.map_err(link::failed)?;
    }
    Ok(())
}

/// Replaces those of the `trees` that have changed since `known`. Returns how long the worker was
/// paused.
pub async fn fetch(
    link: &Link,
    trees: &[(Tree, PathBuf)],
    known: &mut Hashes,
    disk: &Path,
) -> Result<Duration> {
    let (Frozen { paused, changed }, mut stream) =
        link.ask(&StreamRequest::Checkpoint(known.clone())).await?;
    for (tree, hash, length) in changed.into_iter().take(trees.len()) {
        let (_, root) = trees.iter().find(|(ours, _)| *ours == tree).ok_or_else(link::lost)?;
        let packed = &mut (&mut stream).take(length);
        transfer::receive_tree(link, packed, root.clone(), transfer::room_in(disk)).await?;
        known.insert(tree, hash);
    }
    Ok(paused)
}
