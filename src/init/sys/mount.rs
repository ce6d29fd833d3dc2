//! Mounts, by descriptor wherever a host path is involved.

use std::ffi::{OsStr, c_char, c_int, c_long, c_ulong};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::ptr;

use super::{O_CLOEXEC, c_string, check, own, syscall};

const SYS_OPEN_TREE: c_long = 428;
const SYS_MOVE_MOUNT: c_long = 429;
const SYS_OPENAT2: c_long = 437;
const SYS_MOUNT_SETATTR: c_long = 442;
const AT_FDCWD: c_long = -100;
const AT_EMPTY_PATH: c_long = 0x1000;
const AT_RECURSIVE: c_long = 0x8000;
const O_PATH: u64 = 0o1000_0000;
const RESOLVE_NO_SYMLINKS: u64 = 4;
const OPEN_TREE_CLONE: c_long = 1;
const MOVE_MOUNT_F_EMPTY_PATH: c_long = 4;
// The first four mean the same to mount(2) and to mount_setattr(2).
const RDONLY: u64 = 1;
const NOSUID: u64 = 2;
const NODEV: u64 = 4;
const NOEXEC: u64 = 8;
const MOUNT_ATTR_IDMAP: u64 = 0x10_0000;
const MS_REC: u64 = 0x4000;
const MS_PRIVATE: u64 = 0x4_0000;

unsafe extern "C" {
    #[link_name = "mount"]
    fn c_mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        options: *const c_char,
    ) -> c_int;
}

pub fn mount(kind: &str, target: &Path, options: &OsStr) -> io::Result<()> {
    let flags = match kind {
        "devpts" => NOSUID | NOEXEC,
        "proc" => NOSUID | NODEV | NOEXEC,
        _ => NOSUID | NODEV,
    };
    let (kind, target, options) = (c_string(kind)?, c_string(target)?, c_string(options)?);
    let kind = kind.as_ptr();
    // SAFETY: all four strings end in NUL and outlive the call.
    check(unsafe { c_mount(kind, target.as_ptr(), kind, flags, options.as_ptr()) }).map(drop)
}

pub fn stop_propagation() -> io::Result<()> {
    let none = ptr::null();
    // SAFETY: a change of propagation reads only the target, which is a static string.
    check(unsafe { c_mount(none, c"/".as_ptr(), none, MS_REC | MS_PRIVATE, none) }).map(drop)
}

/// Makes a detached copy of the mount at `path`, in which no component may be a symlink.
pub fn clone_tree(path: &Path, recursive: bool, read_only: bool) -> io::Result<OwnedFd> {
    let path = c_string(path)?;
    let how = [O_PATH | O_CLOEXEC as u64, 0, RESOLVE_NO_SYMLINKS];
    // SAFETY: `how` is a `struct open_how` of the size given, and the call returns a new descriptor.
    let source =
        unsafe { own(syscall(SYS_OPENAT2, AT_FDCWD, path.as_ptr(), &how, size_of_val(&how))) }?;
    let depth = if recursive { AT_RECURSIVE } else { 0 };
    let flags = OPEN_TREE_CLONE | c_long::from(O_CLOEXEC) | AT_EMPTY_PATH | depth;
    // SAFETY: the path is a static string, and the call returns a new descriptor.
    let tree = unsafe { own(syscall(SYS_OPEN_TREE, raw(source.as_fd()), c"".as_ptr(), flags)) }?;
    // The copy of a shared mount is its peer: unless private, mounts on it would show on the host.
    let access = if read_only { RDONLY } else { 0 };
    set_attributes(tree.as_fd(), [access | NOSUID | NODEV, 0, MS_PRIVATE, 0])?;
    Ok(tree)
}

pub fn idmap(tree: BorrowedFd, user_namespace: BorrowedFd) -> io::Result<()> {
    set_attributes(tree, [MOUNT_ATTR_IDMAP, 0, 0, raw(user_namespace) as u64])
}

pub fn attach(tree: BorrowedFd, target: &Path) -> io::Result<()> {
    let (target, empty) = (c_string(target)?, c"".as_ptr());
    // SAFETY: both paths end in NUL and outlive the call.
    check(unsafe {
        syscall(
            SYS_MOVE_MOUNT,
            raw(tree),
            empty,
            AT_FDCWD,
            target.as_ptr(),
            MOVE_MOUNT_F_EMPTY_PATH,
        )
    })
    .map(drop)
}

fn set_attributes(tree: BorrowedFd, attributes: [u64; 4]) -> io::Result<()> {
    let (flags, size) = (AT_EMPTY_PATH | AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: `attributes` is a `struct mount_attr` of the size given.
    check(unsafe { syscall(SYS_MOUNT_SETATTR, raw(tree), c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

fn raw(fd: BorrowedFd) -> c_long {
    fd.as_raw_fd().into()
}
