//! Rules for a method and a path.
//!
//! Servers disagree about dot segments, encoded slashes and the like, so a path that could be read
//! in two ways matches no rule at all.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

/// The decoded segments of a path that has only one reading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPath(Vec<Vec<u8>>);

impl RequestPath {
    const MAX_LENGTH: usize = 8192;

    pub fn parse(path: &str) -> Result<Self, String> {
        let rest = path.strip_prefix('/').ok_or("a path starts with `/`")?;
        if path.len() > Self::MAX_LENGTH {
            return Err(format!("the path is longer than {} bytes", Self::MAX_LENGTH));
        }
        if path.contains("//") {
            return Err("the path has an empty segment".into());
        }
        if !path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte)) {
            return Err("the path has a character that must be percent-encoded".into());
        }
        rest.split('/').map(decode_segment).collect::<Result<_, _>>().map(Self)
    }
}

fn decode_segment(raw: &str) -> Result<Vec<u8>, String> {
    let is_escape =
        |rest: &str| rest.as_bytes().get(..2).is_some_and(|x| x.iter().all(u8::is_ascii_hexdigit));
    if !raw.split('%').skip(1).all(is_escape) {
        return Err("the path has a malformed `%` escape".into());
    }
    let segment: Vec<u8> = percent_decode(raw.as_bytes()).collect();
    if percent_decode(&segment).count() != segment.len() {
        return Err("the path is percent-encoded twice".into());
    }
    // Overlong UTF-8 is another spelling of `/` and `.`; some servers cut a segment at `;`.
    let separates = |byte: &u8| b"/\\;".contains(byte) || byte.is_ascii_control();
    if segment.iter().any(separates) || str::from_utf8(&segment).is_err() {
        return Err("the path has an encoded slash, a backslash, a `;` or a control byte".into());
    }
    if matches!(segment.trim_ascii(), b"." | b"..") {
        return Err("the path has a dot segment".into());
    }
    Ok(segment)
}

/// `POST /v1/messages`. The method may be `*`. In the path `*` is one segment, or a part of one,
/// and `**` is any number of segments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    method: String,
    path: String,
    segments: RequestPath,
}

impl Route {
    pub fn matches(&self, method: &str, path: &RequestPath) -> bool {
        // TRACE echoes the request, credential included, so it has to be named.
        let any_method = self.method == "*"
            && !["TRACE", "TRACK", "CONNECT"].iter().any(|m| m.eq_ignore_ascii_case(method));
        let segment_matches = |rule: &Vec<u8>, segment: &Vec<u8>| {
            rule.is_empty() == segment.is_empty()
                && glob(rule, segment, |byte| *byte == b'*', |a, b| a == b)
        };
        (any_method || self.method == method)
            && glob(&self.segments.0, &path.0, |rule| rule == b"**", segment_matches)
    }
}

/// Matches `items` against a pattern with stars. Only the latest star is retried, so the cost is at
/// most the product of the lengths.
fn glob<T>(
    pattern: &[T],
    items: &[T],
    is_star: impl Fn(&T) -> bool,
    matches: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut p, mut i, mut retry) = (0, 0, None);
    while i < items.len() {
        match (pattern.get(p), retry) {
            (Some(part), _) if is_star(part) => (p, retry) = (p + 1, Some((p + 1, i))),
            (Some(part), _) if matches(part, &items[i]) => (p, i) = (p + 1, i + 1),
            (_, Some((after, from))) => (p, i, retry) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(is_star)
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, path) = (text.split_once(' '))
            .ok_or("a rule is a method and a path, such as \"POST /v1/messages\"")?;
        if method != "*" && (method.is_empty() || !method.bytes().all(|b| b.is_ascii_uppercase())) {
            return Err("a method is upper-case, or `*` for any".into());
        }
        let path = path.trim_start();
        if path.contains('?') {
            return Err("a rule has no query: any query passes with an allowed path".into());
        }
        if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err("`**` stands alone between slashes".into());
        }
        if path.to_ascii_lowercase().contains("%2a") {
            return Err("a rule cannot name a literal `*`".into());
        }
        Ok(Self { method: method.into(), path: path.into(), segments: RequestPath::parse(path)? })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

textual!(Route, "METHOD /path, where * is one segment and ** any number");
