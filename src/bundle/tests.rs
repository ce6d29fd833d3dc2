use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::EntryType;

use super::manifest::{MANIFEST, PATCH, *};
use super::*;

const FILES: [(&str, &str); 3] = [
    (EVIDENCE, r#"{"id": "a1", "engine": "crun", "state": "settled"}"#),
    ("plan.json", r#"{"version": 1}"#),
    (PATCH, "--- a/notes\n+++ b/notes\n"),
];

fn bundle() -> Vec<u8> {
    let mut tar = Vec::new();
    let files = FILES.map(|(name, text)| (name, Cursor::new(text)));
    pack::pack("a1", files.into(), Vec::new(), None, &mut tar).unwrap();
    tar
}

fn problems(tar: &[u8]) -> String {
    verify(tar, &Trust::Unstated).unwrap().problems.join("\n")
}

fn entry(name: &str, kind: EntryType, size: u64, content: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

#[test]
fn what_another_reader_would_unpack_differently_is_refused() {
    assert_eq!(problems(&bundle()), "");
    for (extra, problem) in [
        (entry("./plan.json", EntryType::Regular, 2, b"{}"), "plan.json is in it twice"),
        (entry("../plan.json", EntryType::Regular, 2, b"{}"), "../plan.json was added"),
        (entry("spec.json", EntryType::Symlink, 0, b""), "not a regular file"),
        (entry("././@LongLink", EntryType::GNULongName, 1, b"x"), "not a regular file"),
        (entry("pax", EntryType::XHeader, 18, b"18 path=plan.json\n"), "sets path"),
    ] {
        for tar in [[&extra[..], &bundle()].concat(), [&bundle(), &extra[..]].concat()] {
            assert!(problems(&tar).contains(problem), "{problem}: {}", problems(&tar));
        }
    }
}

#[test]
fn huge_sizes_and_endless_entries_are_refused_without_reading_them() {
    assert!(
        problems(&entry(MANIFEST, EntryType::Regular, 1 << 40, b"")).contains("larger than 1 MiB")
    );
    assert!(problems(&entry(PATCH, EntryType::Regular, 1 << 40, b"")).contains("cut short"));
    assert!(
        problems(&entry("./", EntryType::Directory, 0, b"").repeat(65)).contains("more than 64")
    );
    assert!(problems(b"").contains("manifest.json is missing"));
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let tar = entry(MANIFEST, EntryType::Regular, 13, br#"{"version":2}"#);
    assert!(verify(&tar[..], &Trust::Unstated).unwrap_err().to_string().contains("a newer immure"));
}

/// Mends the checksums, so that damage to a header gets past the first test of it.
fn reseal(tar: &mut [u8]) {
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::new_old();
        header.as_mut_bytes().copy_from_slice(block);
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_bundle_is_intact_only_if_every_file_is(
        edits in prop::collection::vec((0..9usize, prop_oneof![0..64usize, 100..160usize, 0..512usize], any::<u8>()), 1..4),
        length in prop_oneof![4 => Just(usize::MAX), 1 => 0..6000usize],
    ) {
        let mut tar = bundle();
        for (block, offset, byte) in edits {
            tar[block * 512 + offset] = byte;
        }
        reseal(&mut tar);
        tar.truncate(length);
        if verify(&tar[..], &Trust::Unstated).is_ok_and(|found| found.intact) {
            let mut archive = tar::Archive::new(&tar[..]);
            let unpacked = archive.entries().unwrap().skip(1).map(|entry| {
                let entry = entry.unwrap();
                (entry.path().unwrap().display().to_string(), std::io::read_to_string(entry).unwrap())
            });
            prop_assert_eq!(unpacked.collect::<Vec<_>>(), FILES.map(|(name, text)| (name.to_owned(), text.to_owned())));
        }
    }

    #[test]
    fn noise_is_never_intact(mut noise in prop::collection::vec(any::<u8>(), 0..1100)) {
        if let Some(magic) = noise.get_mut(257..262) {
            magic.copy_from_slice(b"ustar");
        }
        reseal(&mut noise);
        prop_assert!(!verify(&noise[..], &Trust::Unstated).unwrap().intact);
    }
}
