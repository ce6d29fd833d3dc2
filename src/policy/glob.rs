//! The patterns of `hide` and `include`, in the syntax of `.gitignore`.

use gix::glob::Pattern;

use crate::base::{ErrorKind, Result};

/// Parses a pattern. Refuses one that could match nothing, since the user would believe a file
/// hidden.
pub fn parse(glob: &str) -> Result<Pattern> {
    let text = glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob);
    if let Some(cause) = malformed(text) {
        return Err(ErrorKind::InvalidInput
            .error(format!("`{glob}` is not a glob"))
            .because(cause)
            .remedy(
                "write it as in a .gitignore, with a backslash before a literal [, { or backslash",
            ));
    }
    let climbs = text.split('/').any(|name| matches!(name, "." | ".." | "~"));
    Pattern::from_bytes(text.as_bytes()).filter(|_| !climbs).ok_or_else(|| {
        ErrorKind::InvalidInput
            .error(format!("`{glob}` cannot match a path of the checkout"))
            .remedy("write it from the top of the checkout, like fixtures/customers/**")
    })
}

/// A pattern that matches `path` itself, whatever characters it holds.
pub fn literal(path: &str) -> String {
    let escape = |c| r"\*?[{".contains(c).then_some('\\').into_iter().chain([c]);
    path.chars().flat_map(escape).collect()
}

/// Says what is wrong with a pattern. Git would accept each of these mistakes silently.
fn malformed(text: &str) -> Option<&'static str> {
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        match c {
            '\\' if rest.next().is_none() => return Some("it ends in a backslash"),
            '{' if rest.as_str().contains(',') || !rest.as_str().contains('}') => {
                return Some("braces give no alternatives here, so each needs its own pattern");
            }
            '[' => {
                // A `]` that comes first is a member.
                let inside = rest.as_str().strip_prefix(['!', '^']).unwrap_or(rest.as_str());
                let Some((end, _)) = inside.char_indices().skip(1).find(|(_, c)| *c == ']') else {
                    return Some("a [ is never closed");
                };
                let members: Vec<char> = inside[..end].chars().collect();
                if members.windows(3).any(|range| range[1] == '-' && range[0] > range[2]) {
                    return Some("a range runs backwards");
                }
                rest = inside[end + 1..].chars();
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glob_that_can_match_nothing_is_refused() {
        for glob in ["", " ", "../x", "a/./b", "~/x", "a[", "[z-a]", "*.{pem,key}", "{a", "a\\"] {
            assert!(parse(glob).is_err(), "{glob}");
        }
        for glob in ["./a", "!a", r"a\[", "[]]", "[a-z-]", "[[:digit:]]", "{{name}}", r"\{a,b}"] {
            assert!(parse(glob).is_ok(), "{glob}");
        }
    }
}
