//! Patterns in which `*` stands for any text.

use std::fmt;
use std::str::FromStr;

/// The name of a branch or a tag. As in a refspec, `*` also matches `/`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamePattern(String);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        wildcard(self.0.as_bytes(), name.as_bytes())
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = format!("refs/heads/{}", text.replace('*', "x"));
        let is_valid = gix::validate::reference::name(example.as_str().into()).is_ok();
        match is_valid && !text.starts_with("refs/") && !text.starts_with('-') {
            true => Ok(Self(text.into())),
            false => Err(format!("`{text}` names no branch or tag; write one like 'agent/*'")),
        }
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

textual!(NamePattern, "a branch or a tag, where * is any text");

pub fn wildcard(pattern: &[u8], text: &[u8]) -> bool {
    glob(pattern, text, |byte| *byte == b'*', |a, b| a == b)
}

/// Matches `items` against a pattern with stars. Only the latest star is retried, so the cost is at
/// most the product of the lengths.
pub fn glob<T>(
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
