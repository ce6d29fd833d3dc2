//! The host's side of the static init: its bytes, and the messages that it speaks.
//!
//! The other files here are a program of their own, rooted at `main.rs`.

pub mod accounts;
pub mod wire;

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::base::error::{Result, ResultExt};
use crate::base::{dirs, text};

const EXECUTABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// Readable and executable by all, since root's workers run as another user.
const MODE: u32 = 0o555;
const PIECE: usize = 32 << 10;
pub const SHA256: &str = env!("IMMURE_INIT_SHA256");

/// Where this build keeps its init, so that all attempts share one copy in the page cache.
pub fn path(state: &Path) -> PathBuf {
    state.join("init").join(&SHA256[..16])
}

/// The SHA-256 of the executable at `path`. Comparing is quicker than hashing, so it comes first.
pub fn measure(path: &Path) -> std::io::Result<String> {
    Ok(if is_ours(path) { SHA256.into() } else { text::sha256_hex(&fs::read(path)?) })
}

/// Whether the file at `path` is this build's init. It is read in pieces, since touching a megabyte of
/// new memory costs more than all the rest.
fn is_ours(path: &Path) -> bool {
    let Ok(mut file) = fs::File::open(path) else { return false };
    let mut piece = [0; PIECE];
    EXECUTABLE.chunks(PIECE).all(|expected| {
        let piece = &mut piece[..expected.len()];
        file.read_exact(piece).is_ok() && piece == expected
    }) && file.read(&mut piece).is_ok_and(|more| more == 0)
}

/// Writes init to [`path`], unless those very bytes are there.
pub fn install(state: &Path) -> Result<PathBuf> {
    let path = path(state);
    let is_executable = fs::symlink_metadata(&path).is_ok_and(|file| file.mode() & 0o777 == MODE);
    if !is_executable || !is_ours(&path) {
        dirs::create_private(&state.join("init"))?;
        // First runs that race must agree on one file, since the gate compares inodes.
        let _lock = dirs::lock(&state.join("init"))?;
        if !is_ours(&path) {
            dirs::replace_file(&path, EXECUTABLE, MODE)?;
        }
        fs::set_permissions(&path, fs::Permissions::from_mode(MODE))
            .context("cannot make init executable")?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::wire::*;

    fn seeded() -> ProptestConfig {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        ProptestConfig { cases: 2000, rng_seed, failure_persistence: None, ..Default::default() }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_report_is_either_refused_or_means_exactly_its_bytes(
            tag in 0u8..9, rest in prop::collection::vec(prop_oneof![Just(0u8), 0u8..4, any::<u8>()], 0..14),
        ) {
            let bytes = [vec![tag], rest].concat();
            if let Some(report) = decode::<InitEvent>(&bytes) {
                prop_assert_eq!(encode(&report), bytes);
            }
        }

        #[test]
        fn a_program_survives_the_wire_and_no_prefix_of_it_does(
            argv in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..9), 0..4), cut in any::<usize>(),
        ) {
            use std::os::unix::ffi::OsStringExt;
            let argv: Vec<_> = argv.into_iter().map(std::ffi::OsString::from_vec).collect();
            let program = Program { env: argv.clone(), argv, cwd: "/a".into() };
            let bytes = encode(&program);
            prop_assert_eq!(decode::<Program>(&bytes[..cut % bytes.len()]), None);
            prop_assert_eq!(decode(&bytes), Some(program));
        }
    }

    #[test]
    fn a_file_that_differs_in_one_byte_or_in_length_is_not_taken_for_init() {
        use super::{EXECUTABLE, SHA256, measure};
        let file = tempfile::NamedTempFile::new().unwrap();
        let (last, most) = EXECUTABLE.split_last().unwrap();
        let others = [most.to_vec(), [most, &[!last]].concat(), [EXECUTABLE, &[0]].concat()];
        for bytes in others.iter().map(Vec::as_slice).chain([EXECUTABLE]) {
            std::fs::write(file.path(), bytes).unwrap();
            assert_eq!(measure(file.path()).unwrap() == SHA256, bytes == EXECUTABLE);
        }
    }

    #[test]
    fn a_huge_count_is_refused_without_allocating_for_it() {
        assert_eq!(decode::<Vec<Step>>(&u32::MAX.to_le_bytes()), None);
    }
}
