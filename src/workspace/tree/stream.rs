//! Sending a tree to another host, and receiving one from a sender that may be hostile.
//!
//! A stream is a header, then the entries of the root. A directory is followed by its own entries
//! and an end mark, so an entry has only a name, never a path. A file is a list of the stretches
//! that are not holes. The receiver makes each entry anew in a directory that it made itself.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, Timespec, Timestamps};

use super::content::Content;
use super::dir::Dir;
use super::node::Node;
use super::sweep::remove_in;
use super::{MAX_DEPTH, layers};
use crate::base::{Result, ResultExt, Size, dirs};
use crate::workspace::path::RelPath;

const HEADER: &[u8; 12] = b"immure tree\0";
const VERSION: u64 = 1;
const CHUNK: u64 = 256 << 10;
const MAX_NAME: u64 = 4095;
/// What each entry and each stretch of a file counts as, at least, against the receiver's limit.
const BLOCK: u64 = 4096;

const END: u8 = b'.';
const DIR: u8 = b'd';
const FILE: u8 = b'f';
const LINK: u8 = b'l';
const FIFO: u8 = b'p';
const WHITEOUT: u8 = b'w';
/// No entry: the mode of the directory that is open, and whether it is opaque.
const ATTRIBUTES: u8 = b'a';

/// Writes the tree at `root`, without sockets, devices and what is nested too deeply to review.
pub fn send_tree(root: &Path, out: &mut dyn Write) -> Result<()> {
    let mut send = || {
        out.write_all(HEADER)?;
        put(out, VERSION)?;
        send_dir(&Dir::open(root)?.unlocking(), out, 0)?;
        out.flush()
    };
    send().with_context(|| format!("cannot send {}", root.display()))
}

fn send_dir(dir: &Dir, out: &mut dyn Write, depth: usize) -> io::Result<()> {
    for entry in if depth < MAX_DEPTH { dir.list()? } else { Vec::new() } {
        let name = &entry.name;
        let mut start = |kind| out.write_all(&[kind]).and_then(|()| put_bytes(out, name));
        match dir.node(name)? {
            Some(Node::Dir) => {
                let Some(child) = dir.try_child(name)? else { continue };
                start(DIR)?;
                send_dir(&child, out, depth + 1)?;
            }
            Some(Node::File { mode, .. }) => {
                let Some((file, stat)) = dir.file(name)? else { continue };
                start(FILE)?;
                let stamp = super::Stamp::of(&stat);
                [mode.into(), stamp.mtime as u64, stamp.size]
                    .iter()
                    .try_for_each(|field| put(out, *field))?;
                send_data(&Content::whole(file, stamp.size), out)?;
            }
            Some(Node::Link(target)) => start(LINK).and_then(|()| put_bytes(out, &target.0))?,
            Some(Node::Fifo) => start(FIFO)?,
            Some(Node::Special) if dir.stat(name)?.as_ref().is_some_and(layers::is_whiteout) => {
                start(WHITEOUT)?
            }
            Some(Node::Special) | None => {}
        }
    }
    out.write_all(&[ATTRIBUTES, layers::is_opaque(dir).into()])?;
    put(out, fs::fstat(dir)?.st_mode.into())?;
    out.write_all(&[END])
}

fn send_data(content: &Content, out: &mut dyn Write) -> io::Result<()> {
    let mut at = 0;
    while let Some(data) = content.data_from(at) {
        at = data.end.min(data.start + CHUNK);
        put_bytes(out, &content.read(data.start..at)?)?;
        put(out, data.start)?;
    }
    put_bytes(out, b"")
}

fn put(out: &mut dyn Write, number: u64) -> io::Result<()> {
    out.write_all(&number.to_le_bytes())
}

fn put_bytes(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    put(out, bytes.len() as u64).and_then(|()| out.write_all(bytes))
}

/// Reads one tree, of at most `limit` on disk, and nothing after it. It takes the place of what is
/// at `root` only once it is whole. Setuid and setgid bits are dropped.
pub fn receive_tree(input: &mut dyn Read, root: &Path, limit: Size) -> Result<()> {
    let mut receive = || {
        let (parent, name) =
            root.parent().zip(root.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let (parent, name) = (Dir::open(parent)?, name.as_encoded_bytes());
        let incoming = format!("incoming-{}", dirs::random_hex(4)).into_bytes();
        let mut receiver = Receiver { input, limit, used: 0 };
        let received =
            receiver.tree(&parent.make(&incoming)?).and_then(|()| match parent.stat(name)? {
                Some(_) => Ok(fs::renameat_with(
                    &parent,
                    &incoming,
                    &parent,
                    name,
                    fs::RenameFlags::EXCHANGE,
                )?),
                None => Ok(fs::renameat(&parent, &incoming, &parent, name)?),
            });
        received.and(remove_in(&parent, &incoming))
    };
    receive().with_context(|| format!("cannot receive {}", root.display()))
}

struct Receiver<'a> {
    input: &'a mut dyn Read,
    limit: Size,
    used: u64,
}

impl Receiver<'_> {
    fn tree(&mut self, root: &Dir) -> io::Result<()> {
        require(self.array()? == *HEADER, "it is not a tree")?;
        require(self.number()? == VERSION, "a newer immure sent it")?;
        self.dir(root, 0)
    }

    fn dir(&mut self, dir: &Dir, depth: usize) -> io::Result<()> {
        loop {
            let [kind] = self.array()?;
            if kind == END {
                return Ok(());
            } else if kind == ATTRIBUTES {
                if self.array()? != [0] {
                    layers::make_opaque(dir)?;
                }
                fs::fchmod(dir, Mode::from_raw_mode(self.number()? as u32 & 0o1777 | 0o700))?;
                continue;
            }
            require(depth < MAX_DEPTH, "it is nested too deeply")?;
            let name = self.bytes(MAX_NAME)?;
            require(
                RelPath::parse(&name).is_some_and(|path| path.names().count() == 1),
                "it holds a name that is a path",
            )?;
            self.spend(0)?;
            match kind {
                DIR => {
                    fs::mkdirat(dir, &name, Mode::from_raw_mode(0o777))?;
                    self.dir(&dir.child(&name)?, depth + 1)?;
                }
                FILE => self.file(&dir.create(&name, 0o600)?)?,
                LINK => fs::symlinkat(self.bytes(MAX_NAME)?, dir, &name)?,
                FIFO => fs::mknodat(dir, &name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?,
                WHITEOUT => layers::make_whiteout(dir, &name)?,
                _ => require(false, "it holds an unknown kind of entry")?,
            }
        }
    }

    fn file(&mut self, file: &std::fs::File) -> io::Result<()> {
        let (mode, mtime, size) = (self.number()?, self.number()? as i64, self.number()?);
        loop {
            let data = self.bytes(CHUNK)?;
            if data.is_empty() {
                break;
            }
            let start = self.number()?;
            require(
                start.saturating_add(data.len() as u64) <= size,
                "a file is longer than it says",
            )?;
            self.spend(data.len() as u64)?;
            file.write_all_at(&data, start)?;
        }
        file.set_len(size)?;
        let time = Timespec {
            tv_sec: mtime.div_euclid(1_000_000_000),
            tv_nsec: mtime.rem_euclid(1_000_000_000) as _,
        };
        fs::fchmod(file, Mode::from_raw_mode(mode as u32 & 0o777))?;
        Ok(fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.used += bytes.max(BLOCK);
        match self.used <= self.limit.0 {
            true => Ok(()),
            false => Err(io::Error::other(format!("it is larger than {}", self.limit))),
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let len = self.number()?;
        require(len <= most, "it holds a field that is too long")?;
        let mut bytes = vec![0; len as usize];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, otherwise)) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    const ROOMY: Size = Size(1 << 30);

    fn sample(temp: &Path) -> Vec<u8> {
        let from = temp.join("from");
        std::fs::create_dir_all(from.join("dir")).unwrap();
        std::fs::write(from.join("dir/tool"), "#!").unwrap();
        fs::chmod(from.join("dir/tool"), Mode::from_raw_mode(0o4755)).unwrap();
        symlink("/elsewhere", from.join("link")).unwrap();
        std::fs::File::create(from.join("sparse")).unwrap().write_all_at(b"end", 1 << 40).unwrap();
        let mut stream = Vec::new();
        send_tree(&from, &mut stream).unwrap();
        stream
    }

    #[test]
    fn a_tree_arrives_with_its_times_and_holes_and_replaces_the_old_one() {
        let temp = tempfile::tempdir().unwrap();
        let (stream, to) = (sample(temp.path()), temp.path().join("to"));
        std::fs::create_dir_all(to.join("old")).unwrap();
        receive_tree(&mut &stream[..], &to, ROOMY).unwrap();
        let [sent, got] =
            ["from", "to"].map(|side| temp.path().join(side).join("dir/tool").metadata().unwrap());
        assert_eq!(
            (got.mode() & 0o7777, got.modified().unwrap()),
            (0o755, sent.modified().unwrap())
        );
        assert_eq!(to.join("sparse").metadata().unwrap().len(), (1 << 40) + 3);
        assert_eq!(to.join("link").read_link().unwrap(), Path::new("/elsewhere"));
        assert!(stream.len() < 4096 && !to.join("old").exists());
    }

    #[test]
    fn a_stream_that_is_cut_too_large_or_aimed_outside_changes_nothing() {
        let temp = tempfile::tempdir().unwrap();
        let stream = sample(temp.path());
        let (to, outside) = (temp.path().join("to"), temp.path().join("outside"));
        std::fs::create_dir_all(to.join("old")).unwrap();
        std::fs::create_dir(&outside).unwrap();
        let field = |bytes: &[u8]| [&(bytes.len() as u64).to_le_bytes()[..], bytes].concat();
        let entry = |kind: u8, name: &str| [vec![kind], field(name.as_bytes())].concat();
        let forged = |parts: &[Vec<u8>]| [&stream[..20], &parts.concat(), &[END; 2]].concat();
        let link = [entry(LINK, "a"), field(outside.as_os_str().as_encoded_bytes())].concat();
        let mut bad: Vec<_> = (0..stream.len()).map(|len| stream[..len].to_vec()).collect();
        bad.extend([
            forged(&[entry(DIR, "../outside/made")]),
            forged(&[entry(DIR, ".."), entry(FIFO, "made")]),
            forged(&[link.clone(), entry(DIR, "a"), entry(FIFO, "made")]),
            forged(&[link, entry(FIFO, "a/made")]),
            forged(&vec![entry(DIR, "d"); 5000]),
        ]);
        for stream in bad {
            assert!(receive_tree(&mut &stream[..], &to, ROOMY).is_err());
        }
        assert!(receive_tree(&mut &stream[..], &to, Size(8192)).is_err());
        assert!(to.join("old").exists());
        assert_eq!(
            (temp.path().read_dir().unwrap().count(), outside.read_dir().unwrap().count()),
            (3, 0)
        );
    }
}
