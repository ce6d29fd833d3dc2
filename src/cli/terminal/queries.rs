//! Drops the sequences that make a terminal send input: queries, and mouse, focus and key reports.
//!
//! If the worker has no private terminal, the user's shell would read that input. Terminals keep
//! adding queries, so the list here is of the sequences that are known only to draw.

use std::borrow::Cow;

use super::modes::number;

/// ENQ, which asks for the answerback message.
pub const ENQUIRY: u8 = 0x05;

/// DEC private modes: reverse video, origin, wrap, the cursor, margins, the alternate screen and
/// synchronised output.
const SILENT_MODES: [u32; 11] = [5, 6, 7, 12, 25, 47, 69, 1047, 1048, 1049, 2026];

/// The part of a whole `sequence` that brings no reply, which may be nothing.
pub fn silent_part(sequence: &[u8]) -> Cow<'_, [u8]> {
    let is_plain = |fields: &[u8]| fields.iter().all(|byte| matches!(byte, b'0'..=b';'));
    let is_silent = match &sequence[1..] {
        [b'[', b'?', modes @ .., verb @ (b'h' | b'l')] => {
            let is_silent = |mode: &&[u8]| number(mode).is_some_and(|n| SILENT_MODES.contains(&n));
            let kept: Vec<_> = modes.split(|&byte| byte == b';').filter(is_silent).collect();
            if !kept.is_empty() {
                return [b"\x1b[?", &kept.join(&b';')[..], &[*verb]].concat().into();
            }
            false
        }
        b"[!p" => true,
        [b'[', shape @ .., b' ', b'q'] => is_plain(shape),
        [b'[', fields @ .., verb] => {
            is_plain(fields) && b"@ABCDEFGHIJKLMPSTXZ`abdefghlmrsu".contains(verb)
        }
        [b']', body @ ..] => match body.split(|&byte| byte == b';').next().and_then(number) {
            // Their text is free, so a `?` in it asks nothing.
            Some(0..=2 | 8 | 9 | 66 | 777) => true,
            // kitty's notifications and prompt marks can ask to hear of a click.
            Some(99 | 133) | None => false,
            Some(_) => !body.contains(&b'?'),
        },
        [b'P', ..] | b"Z" => false,
        _ => true,
    };
    Cow::Borrowed(if is_silent { sequence } else { &[] })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_of(sequence: &str) -> String {
        String::from_utf8(silent_part(format!("\x1b{sequence}").as_bytes()).into()).unwrap()
    }

    #[test]
    fn drawing_stays_and_whatever_brings_a_reply_goes() {
        for drawing in ["[1;38:5:2m", "[2J", "[5 q", "[?25l", "7", "]8;;http://a.test/?b\x07"] {
            assert_eq!(left_of(drawing), format!("\x1b{drawing}"));
        }
        let queries = ["[c", "[>c", "[6n", "[?u", "[>q", "[?2026$p", "[21t", "Z", "]11;?\x07"];
        for asking in queries.into_iter().chain(["P+q544e\x1b\\", "[?1004h", "[>1u", "[>4;2m"]) {
            assert_eq!(left_of(asking), "", "{asking}");
        }
        assert_eq!(left_of("[?1003;1049;2048h"), "\x1b[?1049h");
    }
}
