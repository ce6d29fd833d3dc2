//! The bytes of a file, compared and copied without reading its holes.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::dir::Dir;
use crate::workspace::path::RelPath;

const CHUNK: u64 = 256 << 10;

#[derive(Debug, Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    Span { file: Arc<File>, start: u64, len: u64 },
}

impl Content {
    pub fn whole(file: File, len: u64) -> Self {
        Self::Span { file: Arc::new(file), start: 0, len }
    }

    /// The regular file at `path`, which must be there.
    pub fn at(tree: &Dir, path: &RelPath) -> io::Result<Self> {
        let (file, stat) = tree.parent_of(path)?.file(path.name())?.ok_or(Errno::NOENT)?;
        Ok(Self::whole(file, stat.st_size as u64))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Span { len, .. } => *len,
        }
    }

    /// Reads all of it. The caller has checked the length.
    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        self.read(0..self.len())
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes[range.start as usize..range.end as usize].into()),
            Self::Span { file, start, .. } => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, start + range.start)?;
                Ok(bytes.into())
            }
        }
    }

    /// The next stretch, at or after `from`, that is not a hole.
    pub fn data_from(&self, from: u64) -> Option<Range<u64>> {
        let data = match self {
            Self::Span { file, start, len } if *len > CHUNK => {
                match fs::seek(file, SeekFrom::Data(start + from)) {
                    Ok(data) => {
                        let hole = fs::seek(file, SeekFrom::Hole(data)).unwrap_or(u64::MAX);
                        data - start..(hole - start).min(*len)
                    }
                    Err(Errno::NXIO) => return None,
                    Err(_) => from..*len,
                }
            }
            _ => from..self.len(),
        };
        (!data.is_empty()).then_some(data)
    }

    pub fn same_as(&self, other: &Self) -> io::Result<bool> {
        if self.len() != other.len() {
            return Ok(false);
        }
        let mut at = 0;
        while let Some(data) =
            [self, other].iter().filter_map(|side| side.data_from(at)).min_by_key(|data| data.start)
        {
            at = data.end;
            for chunk in chunks(data) {
                if self.read(chunk.clone())? != other.read(chunk)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Fills the empty file `to`.
    pub fn write_to(&self, to: &File) -> io::Result<()> {
        self.write_at(to, 0)?;
        to.set_len(self.len())
    }

    fn write_at(&self, to: &File, offset: u64) -> io::Result<()> {
        let mut at = 0;
        while let Some(mut data) = self.data_from(at) {
            at = data.end;
            // The kernel shares blocks where the file system can. What it declines is read.
            while let Self::Span { file, start, .. } = self
                && !data.is_empty()
            {
                let (mut from, mut into) = (start + data.start, offset + data.start);
                let len = (data.end - data.start).min(1 << 30) as usize;
                match fs::copy_file_range(file, Some(&mut from), to, Some(&mut into), len) {
                    Ok(0) | Err(_) => break,
                    Ok(copied) => data.start += copied as u64,
                }
            }
            for chunk in chunks(data) {
                to.write_all_at(&self.read(chunk.clone())?, offset + chunk.start)?;
            }
        }
        Ok(())
    }
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(CHUNK as usize).map(move |start| start..end.min(start + CHUNK))
}

/// Many contents in one file, which costs far less than a file for each.
pub struct Pack {
    file: File,
    end: AtomicU64,
}

impl Pack {
    pub fn new(file: File) -> Self {
        Self { file, end: AtomicU64::new(0) }
    }

    /// Opens an existing pack, to add to its end.
    pub fn appending(dir: &Dir, name: &[u8]) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(fs::openat(dir, name, flags, Mode::empty())?);
        Ok(Self { end: file.metadata()?.len().into(), file })
    }

    /// Returns the offset of `content` in the pack.
    pub fn add(&self, content: &Content) -> io::Result<u64> {
        // Blocks can be shared, and holes kept, only at a block boundary.
        let align = if content.len() > CHUNK { 4096 } else { 1 };
        let reserved = self.end.fetch_add(content.len() + align - 1, Ordering::Relaxed);
        let offset = reserved.next_multiple_of(align);
        content.write_at(&self.file, offset)?;
        Ok(offset)
    }

    /// Adds `bytes` at the very end of the file.
    pub fn add_last(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.file.write_all_at(&bytes, self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed))
    }

    pub fn finish(self) -> io::Result<File> {
        self.file.set_len(self.end.into_inner())?;
        Ok(self.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terabyte(marks: &[(u64, u8)]) -> Content {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 40).unwrap();
        marks.iter().for_each(|(at, byte)| file.write_all_at(&[*byte], *at).unwrap());
        Content::whole(file, 1 << 40)
    }

    #[test]
    fn a_sparse_terabyte_is_packed_and_compared_by_its_data_alone() {
        let original = terabyte(&[(1 << 39, 7)]);
        let pack = Pack::new(tempfile::tempfile().unwrap());
        pack.add(&Content::Bytes(b"first".to_vec())).unwrap();
        let start = pack.add(&original).unwrap();
        let packed = Content::Span { file: pack.finish().unwrap().into(), start, len: 1 << 40 };
        assert!(packed.same_as(&original).unwrap());
        assert!(packed.same_as(&terabyte(&[(5, 0), (1 << 39, 7)])).unwrap());
        assert!(!packed.same_as(&terabyte(&[(1 << 39, 7), ((1 << 40) - 1, 1)])).unwrap());
        assert!(!terabyte(&[]).same_as(&packed).unwrap());
    }
}
