//! Escapes untrusted text for terminals and shells.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use gix::bstr::ByteSlice;

/// Escapes control characters, direction overrides and invalid UTF-8, giving one line.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    escape_bytes(text.as_ref().as_bytes())
}

pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let _ = match c {
                '\n' => shown.write_str("\\n"),
                '\r' => shown.write_str("\\r"),
                '\t' => shown.write_str("\\t"),
                _ if c.is_ascii_control() => write!(shown, "\\x{:02x}", c as u32),
                _ if misleads(c) => write!(shown, "\\u{{{:x}}}", c as u32),
                _ => shown.write_char(c),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// Whether `c` is a control character, or an invisible one that reorders or hides text.
pub fn misleads(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Quotes `word` so that a user can paste it into a shell.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = escape(word);
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Removes the user, the password and the query from a URL, since each can hold a token. SSH keeps
/// its user name.
pub fn without_credentials(value: &[u8]) -> Vec<u8> {
    let Some((scheme, rest)) = value.split_once_str("://") else { return value.to_vec() };
    let (user, place) = rest.rsplit_once_str("@").unwrap_or((b"", rest));
    let place = &place[..place.find_byteset("?#").unwrap_or(place.len())];
    match scheme == b"ssh" && !user.is_empty() && !user.contains(&b':') {
        true => [scheme, b"://", user, b"@", place].concat(),
        false => [scheme, b"://", place].concat(),
    }
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(bytes))
}

/// Whether `text` is exactly that many hexadecimal digits.
pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Formats a count with its noun: "1 file", "3 processes".
pub fn count(n: impl TryInto<u64>, noun: &str) -> String {
    match n.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        n if noun.ends_with('s') => format!("{n} {noun}es"),
        n => format!("{n} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_credentials_wherever_they_stand() {
        for (url, expected) in [
            ("https://me:to/ken@example.com/a.git", "https://example.com/a.git"),
            ("https://token@example.com/a.git?key=token", "https://example.com/a.git"),
            ("ssh://git@example.com/a.git", "ssh://git@example.com/a.git"),
            ("git@example.com:a.git", "git@example.com:a.git"),
        ] {
            assert_eq!(without_credentials(url.as_bytes()).as_bstr(), expected);
        }
    }

    #[test]
    fn controls_overrides_and_invalid_bytes_are_spelled_out() {
        assert_eq!(escape_bytes(b"a\x1b[0m\n\xff"), "a\\x1b[0m\\n\\xff");
        assert_eq!(escape("é\u{202e}\u{9b}"), "é\\u{202e}\\u{9b}");
    }

    #[test]
    fn a_shell_word_cannot_end_its_quotes() {
        assert_eq!(shell_word("a.example:443"), "a.example:443");
        assert_eq!(shell_word("a'; rm *"), r"'a'\''; rm *'");
        assert_eq!(shell_word(""), "''");
    }
}
