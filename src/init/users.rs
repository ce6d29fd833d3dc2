//! Gives a process the ids of a user inside, with the one uid that the sandbox has on the host.
//!
//! Each process enters a nested user namespace that shows that uid as the wanted number. So users
//! are names, and no boundary: every file belongs to whoever looks at it.
//!
//! Init stays outside those namespaces, under a filter that lets it make them. No worker's process
//! ever runs there, and each gets the whole deny-list before it reaches its gate.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::accounts::{self, Account};
use crate::wire::{Ids, InitEvent};
use crate::{frames, sys};

pub struct Users {
    main: Ids,
    /// The namespace that the main user's processes share, so that they can read each other's
    /// `/proc`.
    namespace: Option<OwnedFd>,
    filters: Vec<Vec<u8>>,
}

impl Users {
    pub fn new(main: Ids, filters: Vec<Vec<u8>>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let helper = sys::process::spawn(|_| {
            let namespace = enter_new(&main).and_then(|()| File::open("/proc/self/ns/user"));
            let sent = namespace
                .and_then(|file| frames::send(&theirs, &InitEvent::Entered, Some(file.as_fd())));
            sent.is_err().into()
        })?;
        drop(theirs);
        let namespace = frames::receive::<InitEvent>(&ours)?.and_then(|(_, mut fds)| fds.pop());
        sys::process::wait(helper, 0)?;
        Ok(Self { main, namespace, filters })
    }

    /// Makes this process `account`, or else the main user, with no capability and every filter.
    pub fn switch_to(&self, account: Option<&Account>) -> io::Result<()> {
        let ids = account.map_or(self.main.clone(), |one| Ids { uid: one.uid, gid: one.gid });
        let shared = self.namespace.as_ref().filter(|_| ids == self.main);
        // gVisor cannot join a user namespace.
        if shared.is_none_or(|namespace| sys::process::join_users(namespace.as_fd()).is_err()) {
            enter_new(&ids)?;
            sys::process::set_dumpable(false)?;
        }
        sys::confine::drop_capabilities()?;
        self.filters.iter().try_for_each(|filter| sys::confine::install_filter(filter))
    }
}

/// Enters a new user namespace in which this process has `ids`. It leaves the process dumpable.
pub fn enter_new(ids: &Ids) -> io::Result<()> {
    let (uid, gid) = sys::process::ids();
    sys::process::unshare(sys::CLONE_NEWUSER)?;
    // Otherwise these files belong to root. No worker has rights over the new namespace.
    sys::process::set_dumpable(true)?;
    // gVisor has no such file, and needs none.
    let _ = fs::write("/proc/self/setgroups", "deny");
    fs::write("/proc/self/uid_map", format!("{} {uid} 1", ids.uid))?;
    fs::write("/proc/self/gid_map", format!("{} {gid} 1", ids.gid))
}

/// Looks `user` up in the sandbox's own files, as they are now.
pub fn find(user: &OsStr) -> Option<Account> {
    let read = |path: &str| {
        let mut bytes = Vec::new();
        if fs::metadata(path).is_ok_and(|found| found.is_file()) {
            let _ = File::open(path)
                .and_then(|file| file.take(accounts::MAX_FILE).read_to_end(&mut bytes));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    };
    accounts::find(user.to_str()?, &read("/etc/passwd"), &read("/etc/group"))
}
