//! The methods that read, write and copy files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::call::Call;
use super::message::{Bytes, Empty};
use super::session::Opened;
use crate::base::{ErrorKind, Result};
use crate::service::copy;
use crate::service::files::{FileInfo, SandboxPath, Transfer};

/// A part of a file is sent once it has this many bytes.
const PART: usize = 512 << 10;

/// Declares parameters that start with a path inside, and the user who works on it.
macro_rules! path_params {
    ($($name:ident { $($fields:tt)* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            sandbox: String,
            /// Relative to the worker's directory.
            path: PathBuf,
            /// `USER[:GROUP]`, in place of the worker's.
            user: Option<String>,
            $($fields)*
        }
    )*};
}

path_params! {
    AtPath {}
    WriteFile {
        data: Bytes,
        /// Leaves the file open for `file.write_more`.
        #[serde(default)]
        more: bool,
        #[serde(default)]
        append: bool,
        /// The permission bits.
        mode: Option<u16>,
    }
    Stat {
        /// Describes what a symlink leads to.
        #[serde(default)]
        follow: bool,
    }
    RemoveFile {
        #[serde(default)]
        recursive: bool,
    }
    Rename { to: PathBuf, }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteMore {
    handle: String,
    data: Bytes,
    /// Without it, this is the last part.
    #[serde(default)]
    more: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct FilePart {
    data: Bytes,
    /// For `file.read_more`. Null in the last part.
    handle: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Written {
    /// For `file.write_more`. Null once the file is whole.
    handle: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyIn {
    sandbox: String,
    /// On the host.
    source: PathBuf,
    /// If it is a directory, the copy goes into it.
    target: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyOut {
    sandbox: String,
    source: PathBuf,
    /// On the host. If it is a directory, the copy goes into it.
    target: PathBuf,
    checkpoint: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub struct Copied {
    /// Special files, and symlinks that lead out of the copy.
    left_out: Vec<String>,
}

/// A request takes the transfer out while it works. If it is cancelled, the transfer ends with it,
/// so that no later part follows a gap.
struct OpenFile<const IS_WRITTEN: bool>(Mutex<Option<Transfer>>);

pub async fn read(call: Call, AtPath { sandbox, path, user }: AtPath) -> Result<FilePart> {
    let attempt = &call.find(&sandbox)?;
    call.state.handles.check_room()?;
    let (data, rest) = read_part(SandboxPath { attempt, path: &path, user }.read().await?).await?;
    let keep = |rest| call.state.handles.add(attempt, OpenFile::<false>(Mutex::new(Some(rest))));
    Ok(FilePart { data, handle: rest.map(keep) })
}

pub async fn read_more(call: Call, Opened { handle }: Opened) -> Result<FilePart> {
    let (data, handle) = go_on::<false, _>(&call, handle, read_part).await?;
    Ok(FilePart { data, handle })
}

pub async fn write(call: Call, params: WriteFile) -> Result<Written> {
    let WriteFile { sandbox, path, user, data, more, append, mode } = params;
    let attempt = &call.find(&sandbox)?;
    call.state.handles.check_room()?;
    let file =
        SandboxPath { attempt, path: &path, user }.write(append, mode.map(u32::from)).await?;
    let ((), rest) = write_part(file, data, more).await?;
    let keep = |rest| call.state.handles.add(attempt, OpenFile::<true>(Mutex::new(Some(rest))));
    Ok(Written { handle: rest.map(keep) })
}

pub async fn write_more(
    call: Call,
    WriteMore { handle, data, more }: WriteMore,
) -> Result<Written> {
    let write = async |file| write_part(file, data, more).await;
    go_on::<true, _>(&call, handle, write).await.map(|((), handle)| Written { handle })
}

pub async fn stat(call: Call, Stat { sandbox, path, user, follow }: Stat) -> Result<FileInfo> {
    SandboxPath { attempt: &call.find(&sandbox)?, path: &path, user }.stat(follow).await
}

pub async fn list(call: Call, AtPath { sandbox, path, user }: AtPath) -> Result<Vec<FileInfo>> {
    SandboxPath { attempt: &call.find(&sandbox)?, path: &path, user }.list().await
}

pub async fn mkdir(call: Call, AtPath { sandbox, path, user }: AtPath) -> Result<Empty> {
    SandboxPath { attempt: &call.find(&sandbox)?, path: &path, user }.make_dir().await?;
    Ok(Empty {})
}

pub async fn remove(call: Call, params: RemoveFile) -> Result<Empty> {
    let RemoveFile { sandbox, path, user, recursive } = params;
    SandboxPath { attempt: &call.find(&sandbox)?, path: &path, user }.remove(recursive).await?;
    Ok(Empty {})
}

pub async fn rename(call: Call, Rename { sandbox, path, user, to }: Rename) -> Result<Empty> {
    SandboxPath { attempt: &call.find(&sandbox)?, path: &path, user }.rename(to).await?;
    Ok(Empty {})
}

pub async fn copy_in(call: Call, CopyIn { sandbox, source, target }: CopyIn) -> Result<Empty> {
    call.blocking(&sandbox, move |attempt| copy::copy_in(attempt, &source, &target)).await?;
    Ok(Empty {})
}

pub async fn copy_out(call: Call, params: CopyOut) -> Result<Copied> {
    let CopyOut { sandbox, source, target, checkpoint } = params;
    let left_out =
        call.blocking(&sandbox, move |it| copy::copy_out(it, checkpoint, &source, &target));
    Ok(Copied { left_out: left_out.await?.iter().map(super::review::path_text).collect() })
}

/// Moves one more part of an open file. Gives the handle back unless that was the last.
async fn go_on<const IS_WRITTEN: bool, T>(
    call: &Call,
    handle: String,
    step: impl AsyncFnOnce(Transfer) -> Result<(T, Option<Transfer>)>,
) -> Result<(T, Option<String>)> {
    let work = async |file: &OpenFile<IS_WRITTEN>| -> Result<_> {
        let mut place = file.0.lock().await;
        let cut = || ErrorKind::Interrupted.error("an earlier part of the file was cancelled");
        let (part, rest) = step(place.take().ok_or_else(cut)?).await?;
        *place = rest;
        Ok((part, place.is_some()))
    };
    let moved = call.state.handles.with(&handle, work).await?;
    if !matches!(moved, Ok((_, true))) {
        call.state.handles.remove(&handle);
    }
    moved.map(|(part, is_open)| (part, is_open.then_some(handle)))
}

async fn read_part(mut file: Transfer) -> Result<(Bytes, Option<Transfer>)> {
    let mut part = Vec::new();
    while part.len() < PART {
        let Some(chunk) = file.next().await? else { return Ok((Bytes(part), None)) };
        part.extend(chunk);
    }
    Ok((Bytes(part), Some(file)))
}

async fn write_part(mut file: Transfer, data: Bytes, more: bool) -> Result<((), Option<Transfer>)> {
    file.write(&data.0).await?;
    if !more {
        file.finish().await?;
    }
    Ok(((), more.then_some(file)))
}
