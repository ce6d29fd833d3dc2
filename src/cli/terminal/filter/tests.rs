use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CLIPBOARD: [&[u8]; 18] = [
    b"\x1b]52;c;c2VjcmV0\x07",
    b"\x1b]52;c;?\x1b\\",
    b"\x1b]0052;c;c2VjcmV0\x07",
    b"\x1b]4294967298;c;c2VjcmV0\x07",
    b"\x1b]+52;c;c2VjcmV0\x07",
    b"\x1b]5\x002;c;c2VjcmV0\x07",
    b"\x1b\x7f]52;c;c2VjcmV0\x07",
    b"\x1b]2;title\x1b]52;c;c2VjcmV0\x07",
    b"\x1bPtmux;\x1b\x1b]52;c;c2VjcmV0\x07\x1b\\",
    b"\x1bP\x1b]52;c;c2Vj\x1b\\\x1bPcmV0\x07\x1b\\",
    b"\x1b]5522;type=read;dGV4dC9wbGFpbg==\x1b\\",
    b"\x1b[?2004;05522h",
    b"\x1b]1337;Copy=:c2VjcmV0\x07",
    b"\x1b]1337;CopyToClipboard=\x07",
    b"\x1b]50;CopyToClipboard=\x07",
    b"\x1bP@kitty-cmd{}\x1b\\",
    b"\x1b_Gt=f;L2V0Yw==\x1b\\",
    b"\x1b%@",
];

const EIGHT_BIT: [&[u8]; 4] =
    [b"\x9d52;c;x\x9c", b"\xc2\x9d52;c;x\xc2\x9c", b"\x9052;c;x", b"\xc2\x9052;c;x"];

const DRAWING: [&[u8]; 10] = [
    b"plain ]52;c; text\r\n\x07\t\x08",
    "❝é”😀".as_bytes(),
    b"\x1b[38:2::1:2:3;1m",
    b"\x1b[?1049h\x1b[>1u\x1b[2 q",
    b"\x1b7\x1b(0\x1b=",
    "\x1b]0;✳ “title”\x07".as_bytes(),
    b"\x1b]8;;https://example.com/\x1b\\link\x1b]8;;\x1b\\",
    b"\x1b]11;?\x1b\\",
    b"\x1b]9;4;1;52\x07",
    b"\x1bP+q544e\x1b\\",
];

fn through(chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let (mut filter, mut out) = (ClipboardFilter::default(), Vec::new());
    for chunk in chunks {
        filter.filter(chunk.as_ref(), &mut out);
    }
    out
}

#[test]
fn every_form_of_clipboard_access_vanishes() {
    for sequence in CLIPBOARD {
        assert_eq!(through([b"a", sequence, b"b"]), b"ab", "{}", sequence.escape_ascii());
    }
}

#[test]
fn dropping_a_sequence_does_not_join_its_neighbours_into_one() {
    assert_eq!(through([b"\x1b\x1b]52;c;x\x07]52;c;x\x07"]), b"]52;c;x\x07");
    assert_eq!(
        through([b"\xc2\x1b]52;;\x07\x9d52;c;x\x07"]),
        "\u{fffd}\u{fffd}52;c;x\x07".as_bytes()
    );
}

#[test]
fn an_eight_bit_introducer_is_no_control_and_swallows_nothing() {
    for bytes in EIGHT_BIT {
        let shown = String::from_utf8(through([b"a", bytes, b"\nb"])).unwrap();
        assert_eq!(shown.replace('\u{fffd}', ""), "a52;c;x\nb");
    }
}

#[test]
fn an_endless_string_takes_bounded_memory() {
    let (mut filter, mut out) = (ClipboardFilter::default(), Vec::new());
    filter.filter(b"\x1b]0;", &mut out);
    filter.filter(&vec![b'x'; 1 << 20], &mut out);
    assert!(filter.held.len() <= MAX_STRING + 4);
    filter.filter(b"\x07after", &mut out);
    assert_eq!(out, b"after");
}

/// Pieces of sequences, whole ones and stray bytes, in any order.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let whole = || prop::sample::select([&CLIPBOARD[..], &EIGHT_BIT[..], &DRAWING[..]].concat());
    let piece = prop_oneof![
        whole().prop_map(<[u8]>::to_vec),
        (whole(), 0..6usize, 1..9usize).prop_map(|(bytes, skip, take)| bytes
            .iter()
            .copied()
            .skip(skip)
            .take(take)
            .collect()),
        any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(52), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn nothing_that_leaves_can_reach_a_clipboard(input in noise()) {
        let out = String::from_utf8(through([input])).unwrap();
        prop_assert!(!out.contains(|c| ('\u{80}'..='\u{9f}').contains(&c)), "C1 in {:?}", out);
        for after in out.split('\x1b').skip(1) {
            prop_assert!(after.starts_with(|c: char| (' '..='~').contains(&c)), "{:?}", out);
            prop_assert!(!after.starts_with(['_', '^', 'X', '%']), "{:?}", out);
            if let Some(body) = after.strip_prefix(']') {
                let command: u32 = body.split([';', '\x07']).next().unwrap().parse().unwrap();
                prop_assert!(![50, 52, 1337, 5522].contains(&command), "{:?}", out);
            }
            if let Some(body) = after.strip_prefix('P') {
                prop_assert!(body.starts_with("+q") || body.starts_with("$q"), "{:?}", out);
            }
        }
    }

    #[test]
    fn splitting_and_filtering_again_change_nothing(input in noise(), size in 1..9usize) {
        let whole = through([&input]);
        prop_assert_eq!(&through(input.chunks(size)), &whole);
        prop_assert_eq!(&through([&whole]), &whole);
    }

    #[test]
    fn drawing_passes_unchanged(parts in prop::collection::vec(prop::sample::select(&DRAWING[..]), 0..12)) {
        prop_assert_eq!(through(&parts), parts.concat());
    }
}
