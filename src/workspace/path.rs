//! Names as bytes, since a file name need not be text.

use std::borrow::{Borrow, Cow};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::base::text;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Any bytes, stored percent-encoded.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Raw(pub Vec<u8>);

impl Raw {
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl From<&Path> for Raw {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Cow::from(percent_encode(&self.0, ESCAPED)))
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let escaped = text.contains('%');
        Ok(Self(if escaped { percent_decode_str(&text).collect() } else { text.into_bytes() }))
    }
}

/// A path below the root of a tree, which cannot climb out of it. The root itself is empty.
/// A directory sorts before all that it holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RelPath(Raw);

impl RelPath {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        (bytes.is_empty() || bytes.split(|byte| *byte == b'/').all(plain))
            .then(|| Self(Raw(bytes.to_vec())))
    }

    /// Where `path` leads from this directory, by its text alone. `None` if it leaves the tree,
    /// which is at `root` on the host.
    pub fn resolve(&self, path: &Path, root: &Path) -> Option<Self> {
        use std::path::Component;
        let (mut at, rest) = match path.is_absolute() {
            true => (Self::default(), path.strip_prefix(root).ok()?),
            false => (self.clone(), path),
        };
        for component in rest.components() {
            match component {
                Component::Normal(name) => at = at.join(name.as_bytes()),
                Component::ParentDir if at.is_root() => return None,
                Component::ParentDir => at = at.parent(),
                _ => {}
            }
        }
        Some(at)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0.0
    }

    pub fn as_path(&self) -> &Path {
        self.0.as_path()
    }

    /// The path for a system call, in which the root is `.`.
    pub fn or_dot(&self) -> &[u8] {
        if self.is_root() { b"." } else { self.as_bytes() }
    }

    pub fn is_root(&self) -> bool {
        self.as_bytes().is_empty()
    }

    /// `name` is that of a directory entry.
    pub fn join(&self, name: impl AsRef<[u8]>) -> Self {
        let gap: &[u8] = if self.is_root() { b"" } else { b"/" };
        Self(Raw([self.as_bytes(), gap, name.as_ref()].concat()))
    }

    pub fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.as_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty())
    }

    pub fn parent(&self) -> Self {
        self.ancestors().next().map_or_else(Self::default, |above| Self(Raw(above.to_vec())))
    }

    /// The directories above, nearest first, ending with the root.
    pub fn ancestors(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.as_bytes();
        (0..bytes.len()).rev().filter(|at| *at == 0 || bytes[*at] == b'/').map(|at| &bytes[..at])
    }

    /// This path and its ancestors.
    pub fn lineage(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.as_bytes()).chain(self.ancestors())
    }

    /// What follows `directory`, if this is that directory or lies in it.
    pub fn below(&self, directory: &[u8]) -> Option<&[u8]> {
        match self.as_bytes().strip_prefix(directory)? {
            rest if directory.is_empty() || rest.is_empty() => Some(rest),
            rest => rest.strip_prefix(b"/"),
        }
    }

    pub fn is_within(&self, directory: &Self) -> bool {
        self.below(directory.as_bytes()).is_some()
    }

    /// This path on the host, for a tree at `root`.
    pub fn under(&self, root: &Path) -> std::path::PathBuf {
        if self.is_root() { root.to_owned() } else { root.join(self.as_path()) }
    }
}

impl Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::escape_bytes(self.or_dot()))
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Raw::deserialize(deserializer)?.0)
            .ok_or_else(|| de::Error::custom("a path that leaves the tree"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_climb_or_be_absolute() {
        for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0"] {
            assert_eq!(RelPath::parse(bad.as_bytes()), None, "{bad}");
        }
        let here = RelPath::parse(b"a/b").unwrap();
        let resolve = |path: &str| here.resolve(path.as_ref(), "/r".as_ref());
        assert_eq!(resolve("../c"), RelPath::parse(b"a/c"));
        assert_eq!(resolve("/r/c"), RelPath::parse(b"c"));
        assert_eq!((resolve("../../../c"), resolve("/rr/c"), resolve("/r/..")), (None, None, None));
    }

    #[test]
    fn ancestry_goes_by_whole_names() {
        let path = RelPath::parse(b"a/bc/d").unwrap();
        assert_eq!(path.ancestors().collect::<Vec<_>>(), [&b"a/bc"[..], b"a", b""]);
        assert_eq!((path.below(b"a/b"), path.below(b"a/bc")), (None, Some(&b"d"[..])));
    }

    #[test]
    fn any_name_survives_storage() {
        let path = RelPath::parse(b"%41/\xff\n\"").unwrap();
        let stored = serde_json::to_string(&path).unwrap();
        assert_eq!(serde_json::from_str::<RelPath>(&stored).unwrap(), path);
    }
}
