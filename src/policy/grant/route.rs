//! Rules for a method, a path and a query.
//!
//! Servers disagree about dot segments, encoded slashes and the like, so a path that could be read
//! in two ways matches no rule at all.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::pattern::{glob, wildcard};
use super::query::QueryRule;

/// The decoded segments of a path that has only one reading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPath(Vec<Vec<u8>>);

impl RequestPath {
    const MAX_LENGTH: usize = 8192;

    pub fn parse(path: &str) -> Result<Self, String> {
        let parsed = Self::parse_with_encoded_slashes(path)?;
        match parsed.has_encoded_slash() {
            true => {
                Err("the path has an encoded slash, which needs `encoded_slashes = true`".into())
            }
            false => Ok(parsed),
        }
    }

    fn has_encoded_slash(&self) -> bool {
        self.0.iter().any(|segment| segment.contains(&b'/'))
    }

    /// As [`Self::parse`], but `%2f` is a part of its segment.
    pub fn parse_with_encoded_slashes(path: &str) -> Result<Self, String> {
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
    let separates = |byte: &u8| b"\\;".contains(byte) || byte.is_ascii_control();
    if segment.iter().any(separates) || str::from_utf8(&segment).is_err() {
        return Err("the path has a backslash, a `;` or a control byte".into());
    }
    let mut parts = segment.split(|byte| *byte == b'/');
    if !segment.is_empty()
        && parts.any(|part| part.is_empty() || matches!(part.trim_ascii(), b"." | b".."))
    {
        return Err("the path has a dot segment, or an empty one".into());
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
    /// Without one, any query passes.
    query: Option<QueryRule>,
}

impl Route {
    pub fn has_encoded_slash(&self) -> bool {
        self.segments.has_encoded_slash()
    }

    pub fn matches_query(&self, query: &str) -> bool {
        self.query.as_ref().is_none_or(|rule| rule.matches(query))
    }

    pub fn matches(&self, method: &str, path: &RequestPath) -> bool {
        // TRACE echoes the request, credential included, so it has to be named.
        let any_method = self.method == "*"
            && !["TRACE", "TRACK", "CONNECT"].iter().any(|m| m.eq_ignore_ascii_case(method));
        let segment_matches = |rule: &Vec<u8>, segment: &Vec<u8>| {
            rule.is_empty() == segment.is_empty() && wildcard(rule, segment)
        };
        (any_method || self.method == method)
            && glob(&self.segments.0, &path.0, |rule| rule == b"**", segment_matches)
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, path) = (text.split_once(' '))
            .ok_or("a rule is a method and a path, such as \"POST /v1/messages\"")?;
        if method != "*" && (method.is_empty() || !method.bytes().all(|b| b.is_ascii_uppercase())) {
            return Err("a method is upper-case, or `*` for any".into());
        }
        let written = path.trim_start();
        let (path, query) =
            written.split_once('?').map_or((written, None), |(path, query)| (path, Some(query)));
        if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err("`**` stands alone between slashes".into());
        }
        if path.to_ascii_lowercase().contains("%2a") {
            return Err("a rule cannot name a literal `*`".into());
        }
        Ok(Self {
            method: method.into(),
            path: written.into(),
            segments: RequestPath::parse_with_encoded_slashes(path)?,
            query: query.map(QueryRule::parse).transpose()?,
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

textual!(
    Route,
    "METHOD /path or METHOD /path?name=value, where * is one segment and ** any number"
);
