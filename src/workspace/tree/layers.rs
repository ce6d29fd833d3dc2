//! Reads the layers of an overlay as the one tree that they make, without mounting them.
//!
//! No call follows a symlink on the host: one in a layer is resolved within the layers.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, Stat};

use super::MAX_DEPTH;
use super::dir::Dir;
use super::node::Stamp;
use crate::workspace::path::RelPath;

/// Marks a directory that hides what the layers below have at its path.
const OPAQUE: &str = "user.overlay.opaque";
const MAX_LINKS: usize = 40;

/// Whether an entry marks a file of a lower layer as removed.
pub fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

pub fn make_whiteout(dir: &Dir, name: &[u8]) -> io::Result<()> {
    Ok(fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)?)
}

pub fn is_opaque(dir: &Dir) -> bool {
    let mut value = [0];
    fs::fgetxattr(dir, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

pub fn make_opaque(dir: &Dir) -> io::Result<()> {
    Ok(fs::fsetxattr(dir, OPAQUE, b"y", fs::XattrFlags::empty())?)
}

/// One directory of the merged tree: that directory in each layer that adds to it, topmost first.
pub struct Layers(Vec<Dir>);

enum Found<'a> {
    Directory(Layers),
    /// Anything else, in this layer's directory.
    Other(&'a Dir, Stat),
}

/// Decides on an entry that is no directory, by its path and the directory that holds it.
pub type Filter<'a> = &'a dyn Fn(&RelPath, &Dir, FileType) -> bool;

impl Layers {
    /// Opens the roots of layers, topmost first.
    pub fn open(layers: &[PathBuf]) -> io::Result<Self> {
        layers.iter().map(|layer| Dir::open(layer)).collect::<io::Result<_>>().map(Self)
    }

    fn child(&self, name: &[u8]) -> Option<Found<'_>> {
        let mut merged = Vec::new();
        for dir in &self.0 {
            let Some(stat) = dir.stat(name).ok().flatten() else { continue };
            match dir.try_child(name).ok().flatten() {
                Some(child) => {
                    let hides_the_rest = is_opaque(&child);
                    merged.push(child);
                    if hides_the_rest {
                        break;
                    }
                }
                None if merged.is_empty() && !is_whiteout(&stat) => {
                    return Some(Found::Other(dir, stat));
                }
                None => break,
            }
        }
        (!merged.is_empty()).then_some(Found::Directory(Self(merged)))
    }

    fn names(&self) -> io::Result<BTreeSet<Vec<u8>>> {
        let listings = self.0.iter().map(Dir::list).collect::<io::Result<Vec<_>>>()?;
        Ok(listings.into_iter().flatten().map(|entry| entry.name).collect())
    }

    /// Calls `visit` with what is at `path`, after following each symlink within the tree.
    fn at<T>(&self, path: &Path, visit: impl FnOnce(Found, &[u8]) -> Option<T>) -> Option<T> {
        let split =
            |path: &[u8]| Vec::from_iter(path.split(|byte| *byte == b'/').map(<[u8]>::to_vec));
        let mut rest = VecDeque::from(split(path.as_os_str().as_encoded_bytes()));
        let (mut above, mut links) = (Vec::<Self>::new(), 0);
        while let Some(name) = rest.pop_front() {
            match &name[..] {
                b"" | b"." => continue,
                b".." => {
                    above.pop();
                    continue;
                }
                _ => {}
            }
            match above.last().unwrap_or(self).child(&name)? {
                Found::Directory(dir) => above.push(dir),
                Found::Other(dir, stat) if FileType::from_raw_mode(stat.st_mode).is_symlink() => {
                    links = Some(links + 1).filter(|links| *links <= MAX_LINKS)?;
                    let target = fs::readlinkat(dir, &name, Vec::new()).ok()?.into_bytes();
                    above.truncate(if target.starts_with(b"/") { 0 } else { above.len() });
                    split(&target).into_iter().rev().for_each(|name| rest.push_front(name));
                }
                other => return visit(other, &name).filter(|_| rest.is_empty()),
            }
        }
        visit(Found::Directory(above.pop()?), b"")
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.at(path.as_ref(), |_, _| Some(())).is_some()
    }

    /// Whether the top directory has a symlink by this name.
    pub fn has_link(&self, name: &str) -> bool {
        let found = self.child(name.as_bytes());
        matches!(found, Some(Found::Other(_, stat)) if FileType::from_raw_mode(stat.st_mode).is_symlink())
    }

    pub fn directory(&self, path: impl AsRef<Path>) -> Option<Self> {
        self.at(path.as_ref(), |found, _| match found {
            Found::Directory(dir) => Some(dir),
            Found::Other(..) => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.names().is_ok_and(|names| names.is_empty())
    }

    /// The bytes of a regular file of at most `limit`.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        self.at(path.as_ref(), |found, name| match found {
            Found::Other(dir, _) => dir.read(name, limit).ok()?,
            Found::Directory(_) => None,
        })
    }

    /// Makes the merged tree in the empty directory `to`, with hard links to the layers' files. So
    /// nothing may write there.
    pub fn link_into(&self, to: &Dir, path: &RelPath, keeps: Filter) -> io::Result<()> {
        if path.names().count() >= MAX_DEPTH {
            return Err(io::Error::other(format!("directories are nested over {MAX_DEPTH} deep")));
        }
        for name in self.names()? {
            match self.child(&name) {
                Some(Found::Directory(dir)) => {
                    dir.link_into(&to.make(&name)?, &path.join(&name), keeps)?
                }
                Some(Found::Other(dir, stat))
                    if keeps(&path.join(&name), dir, FileType::from_raw_mode(stat.st_mode)) =>
                {
                    fs::linkat(dir, &name, to, &name, AtFlags::empty())?
                }
                _ => {}
            }
        }
        let stat = fs::fstat(&self.0[0])?;
        fs::fchmod(to, Mode::from_raw_mode(stat.st_mode & 0o777 | 0o700))?;
        Ok(fs::futimens(to, &Stamp::of(&stat).times())?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn whiteouts_and_opaque_directories_hide_lower_layers_and_links_stay_within_them() {
        let temp = tempfile::tempdir_in(env!("OUT_DIR")).unwrap();
        let [top, base, out] = ["top", "base", "out"].map(|name| temp.path().join(name));
        for file in [
            "base/d/kept",
            "base/d/removed",
            "base/o/hidden",
            "top/o/new",
            "top/d/added",
            "out/.keep",
        ] {
            let path = temp.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, file).unwrap();
        }
        make_whiteout(&Dir::open(&top.join("d")).unwrap(), b"removed").unwrap();
        make_opaque(&Dir::open(&top.join("o")).unwrap()).unwrap();
        for (name, target) in
            [("abs", "/d/kept"), ("up", "../../../d"), ("host", "/etc/passwd"), ("loop", "loop")]
        {
            symlink(target, top.join(name)).unwrap();
        }
        let layers = Layers::open(&[top, base]).unwrap();
        let read = |path| layers.read(path, 99).map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(read("/abs").as_deref(), Some("base/d/kept"));
        assert_eq!(read("/up/added").as_deref(), Some("top/d/added"));
        for absent in ["/d/removed", "/o/hidden", "/host", "/loop", "/d/kept/below"] {
            assert!(!layers.has(absent), "{absent}");
        }
        layers
            .link_into(&Dir::open(&out).unwrap(), &RelPath::default(), &|_, _, kind| kind.is_file())
            .unwrap();
        let there = ["d/kept", "d/added", "o/new", "d/removed", "o/hidden", "abs"]
            .map(|path| out.join(path).symlink_metadata().is_ok());
        assert_eq!(there, [true, true, true, false, false, false]);
    }
}
