//! Keeps a synced uv project synced in a copy.
//!
//! uv builds an editable package again, which needs the network, when the ctime of its
//! `pyproject.toml` or the birth time of its `src` is not the one that it recorded. No copy can
//! keep those, so the record is rewritten to the copy's times, if it matched the source's.

use std::io::Write;
use std::path::Path;

use percent_encoding::percent_decode_str;
use rustix::fs::{self, AtFlags, StatxFlags};
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::path::{Raw, RelPath};
use super::tree::{Dir, Stamp, remove_in};

const KEY_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const RECORD: &[u8] = b"uv_cache.json";
const MAX_RECORD: u64 = 1 << 20;

/// Whether uv looks at the ctime of a file of this name.
pub fn is_key_file(name: &[u8]) -> bool {
    KEY_FILES.iter().any(|key| key.as_bytes() == name)
}

/// Whether a file of this name has to be a copy's own. A further hard link would move its ctime.
pub fn is_per_copy(name: &[u8]) -> bool {
    is_key_file(name) || name == RECORD
}

/// Whether uv looks at the birth time of the directory at `path` of `tree`.
pub fn is_key_dir(path: &RelPath, tree: &Dir) -> bool {
    path.name() == b"src" && matches!(tree.node_at(&path.parent().join(KEY_FILES[0])), Ok(Some(_)))
}

/// Rewrites the records in the virtual environments of `copy`, which was made from `source`.
pub fn carry_over(manifest: &Manifest, source: &Dir, copy: &Dir) {
    let below = |dir: &Dir, path: RelPath| {
        let names =
            dir.descend(&path).ok().flatten().and_then(|dir| dir.list().ok()).unwrap_or_default();
        names.into_iter().map(move |entry| path.join(entry.name))
    };
    let pythons = manifest.caches.iter().flat_map(|cache| below(copy, cache.join("lib")));
    let packages = pythons.flat_map(|python| below(copy, python.join("site-packages")));
    for package in packages.filter(|path| path.name().ends_with(b".dist-info")) {
        rewrite(&package, manifest.checkout.as_path(), source, copy);
    }
}

fn rewrite(package: &RelPath, root: &Path, source: &Dir, copy: &Dir) -> Option<()> {
    let dir = copy.descend(package).ok()??;
    // A checkpoint's tree lacks the files that did not change.
    let read = |name: &[u8]| {
        let bytes = [copy, source]
            .iter()
            .find_map(|tree| tree.descend(package).ok()??.read(name, MAX_RECORD).ok()?);
        serde_json::from_slice::<Value>(&bytes?).ok()
    };
    let url = read(b"direct_url.json")?;
    let project = Raw(percent_decode_str(url["url"].as_str()?.strip_prefix("file://")?).collect());
    let project = RelPath::default().resolve(project.as_path(), root)?;
    let [old, new] = [source, copy].map(|tree| keys(&tree.descend(&project).ok()??));
    let (old, new, mut record) = (old?, new?, read(RECORD)?);
    for (pointer, (old, new)) in
        ["/timestamp", "/directories/src"].iter().zip(old.into_iter().zip(new))
    {
        if let Some(recorded) = record.pointer_mut(pointer).filter(|recorded| **recorded == old) {
            *recorded = new;
        }
    }

    remove_in(&dir, RECORD).ok()?;
    dir.create(RECORD, 0o644).ok()?.write_all(record.to_string().as_bytes()).ok()
}

/// The two values that uv would record for `project`.
fn keys(project: &Dir) -> Option<[Value; 2]> {
    let time = |seconds: i64, nanos: i64| json!({ "secs_since_epoch": seconds, "nanos_since_epoch": nanos });
    let ctime = |name: &&str| Some(Stamp::of(&project.stat(name.as_bytes()).ok()??).ctime);
    let newest = KEY_FILES.iter().filter_map(ctime).max()?;
    let src = match fs::statx(
        project,
        "src",
        AtFlags::SYMLINK_NOFOLLOW,
        StatxFlags::BTIME | StatxFlags::INO,
    ) {
        Ok(src) if src.stx_mask & StatxFlags::BTIME.bits() != 0 => {
            time(src.stx_btime.tv_sec, src.stx_btime.tv_nsec.into())
        }
        Ok(src) => json!(src.stx_ino),
        Err(_) => Value::Null,
    };
    Some([time(newest / 1_000_000_000, newest % 1_000_000_000), src])
}
