//! Takes what may be a secret out of a settings file that was edited on this host.

use std::path::Path;

use memchr::memmem;

/// The endings of the names of files that hold keys or passwords.
const SECRET_FILES: [&str; 8] =
    [".jks", ".key", ".keystore", ".keytab", ".p12", ".password", ".pfx", "secret"];
/// The endings of the names of settings that hold a secret, or tell of the host's network.
#[rustfmt::skip]
const SECRET_SETTINGS: [&str; 18] = [
    "_pat", "_pw", "-pin", "auth", "authorization", "credential", "credentials", "key", "license", "pass",
    "passphrase", "passwd", "password", "proxy", "proxyhost", "pwd", "secret", "token",
];

/// `bytes` with each line emptied that may hold a secret, a comment too. `None` for a file of keys.
pub fn without(path: &Path, bytes: &[u8]) -> Option<Vec<u8>> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    if SECRET_FILES.iter().any(|end| name.ends_with(end))
        || memmem::find(bytes, b"PRIVATE KEY").is_some()
    {
        return None;
    }
    if memchr::memchr(0, bytes).is_some() {
        return Some(bytes.into());
    }
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    Some(
        lines
            .map(|line| if may_hold_secret(line) { b"\n" } else { line })
            .collect::<Vec<_>>()
            .concat(),
    )
}

fn may_hold_secret(line: &[u8]) -> bool {
    memchr::memchr3_iter(b'=', b':', b'>', line).any(|at| {
        let (before, after) = (line[..at].trim_ascii_end(), line[at + 1..].trim_ascii());
        let name = &before
            [..before.iter().rposition(|byte| !b"]'\"".contains(byte)).map_or(0, |last| last + 1)];
        let ends_in = |end: &&str| {
            name[name.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
        };
        // A line of base64 can end in any word, and then in padding.
        let has_value = !matches!(after, b"" | b"=");
        let authority = after
            .strip_prefix(b"//")
            .and_then(|rest| rest.split(|byte| b"/ ".contains(byte)).next());
        (has_value && SECRET_SETTINGS.iter().any(ends_in))
            || authority.is_some_and(|host| host.contains(&b'@'))
    })
}
