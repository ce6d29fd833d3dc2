//! Reads a tar strictly enough that no other reader can find different files in it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tar::EntryType;

use super::manifest::{Digest, EVIDENCE, MANIFEST, RECEIPTS, SIGNATURE};

const MAX_ENTRIES: usize = 64;
const MIB: u64 = 1 << 20;
/// The files that are parsed, and so held in memory. The rest are only hashed.
const KEPT: [(&str, u64); 4] =
    [(MANIFEST, MIB), (SIGNATURE, MIB), (EVIDENCE, 16 * MIB), (RECEIPTS, 1024 * MIB)];
/// Extended headers that change neither the name nor the content of a file.
const HARMLESS: [&str; 7] = ["mtime", "atime", "ctime", "uid", "gid", "uname", "gname"];

#[derive(Default)]
pub struct Contents {
    pub digests: BTreeMap<String, Digest>,
    pub kept: BTreeMap<&'static str, Vec<u8>>,
}

pub fn read(tar: impl Read) -> io::Result<Contents> {
    let mut archive = tar::Archive::new(tar);
    // Otherwise files could hide behind the end-of-archive marker.
    archive.set_ignore_zeros(true);
    let mut contents = Contents::default();
    // Raw, so that the library neither buffers nor obeys extended headers.
    for (index, entry) in archive.entries()?.raw(true).enumerate() {
        if index == MAX_ENTRIES {
            return Err(invalid(format!("it has more than {MAX_ENTRIES} entries")));
        }
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = path.strip_prefix("./").unwrap_or(&path);
        let size = entry.size();
        match entry.header().entry_type() {
            EntryType::Regular => contents.add(name, size, entry)?,
            EntryType::Directory if matches!(name, "" | ".") && size == 0 => {}
            EntryType::XHeader => refuse_overrides(&load("an extended header", size, MIB, entry)?)?,
            _ => return Err(invalid(format!("{name} is not a regular file"))),
        }
    }
    Ok(contents)
}

impl Contents {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let digest = match KEPT.iter().find(|(kept, _)| *kept == name) {
            Some(&(name, limit)) => {
                let bytes = load(name, size, limit, content)?;
                Digest::of(&self.kept.entry(name).or_insert(bytes)[..])?
            }
            None => Digest::of(content)?,
        };
        if self.digests.contains_key(name) {
            return Err(invalid(format!("{name} is in it twice")));
        }
        if digest.size != size {
            return Err(invalid(format!("{name} is cut short")));
        }
        self.digests.insert(name.to_owned(), digest);
        Ok(())
    }
}

fn load(name: &str, size: u64, limit: u64, mut content: impl Read) -> io::Result<Vec<u8>> {
    if size > limit {
        return Err(invalid(format!("{name} is larger than {} MiB", limit / MIB)));
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn refuse_overrides(header: &[u8]) -> io::Result<()> {
    tar::PaxExtensions::new(header).try_for_each(|field| match field?.key() {
        Ok(key) if HARMLESS.contains(&key) => Ok(()),
        key => Err(invalid(format!("an extended header sets {:.40}", key.unwrap_or("a field")))),
    })
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
