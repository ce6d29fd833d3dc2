//! The part of a rule that matches a request's query.

use percent_encoding::percent_decode_str;

use super::pattern::wildcard;

/// `state=open&page=*`. A parameter must be present unless its value is `*`, and no other may be,
/// unless the rule ends in `&*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueryRule {
    named: Vec<(Vec<u8>, Vec<u8>)>,
    allows_others: bool,
}

impl QueryRule {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.to_ascii_lowercase().contains("%2a") || text.contains([';', '#', ' ']) {
            return Err("a rule's query has no literal `*`, and encodes `;`, `#` and spaces".into());
        }
        let (others, named): (Vec<_>, Vec<_>) = pairs(text).partition(|(name, _)| name == b"*");
        Ok(Self { named, allows_others: !others.is_empty() })
    }

    /// A parameter that comes twice must match both times, since servers differ on which counts.
    pub fn matches(&self, query: &str) -> bool {
        let given: Vec<_> = pairs(query).collect();
        let is_allowed = |(name, value): &(Vec<u8>, Vec<u8>)| {
            let mut rules =
                self.named.iter().filter(|(known, _)| stem(known) == stem(name)).peekable();
            match rules.peek() {
                Some(_) => rules.any(|(known, pattern)| known == name && wildcard(pattern, value)),
                None => self.allows_others,
            }
        };
        let is_met = |(name, pattern): &(Vec<u8>, Vec<u8>)| {
            pattern == b"*" || given.iter().any(|(other, _)| other == name)
        };
        // Some servers also split at `;`.
        !query.contains(';') && given.iter().all(is_allowed) && self.named.iter().all(is_met)
    }
}

/// A name without what some servers ignore in it: case, punctuation, and a `[]` at its end.
fn stem(name: &[u8]) -> Vec<u8> {
    let letters = name.iter().take_while(|byte| **byte != b'[');
    letters.filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
}

fn pairs(query: &str) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect();
    query.split('&').filter(|pair| !pair.is_empty()).map(move |pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (decode(name), decode(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_has_what_the_rule_names_and_nothing_else() {
        let rule = QueryRule::parse("repo=me/*&page=*").unwrap();
        for query in ["repo=me/a", "page=2&repo=me%2Fa", "repo=me/a&repo=me/b"] {
            assert!(rule.matches(query), "{query}");
        }
        for query in
            ["", "page=2", "repo=you/a", "repo=me/a&repo=you/a", "repo=me/a&x", "repo=me/a;x"]
        {
            assert!(!rule.matches(query), "{query}");
        }
        assert!(
            QueryRule::parse("").unwrap().matches("")
                && !QueryRule::parse("").unwrap().matches("a")
        );
    }

    #[test]
    fn another_spelling_of_a_named_parameter_is_not_one_of_the_others() {
        let rule = QueryRule::parse("dry_run=1&*").unwrap();
        assert!(rule.matches("dry_run=1&x=2"));
        for other in ["DRY_RUN=0", "dry.run=0", "dry_run[]=0", "dry%5frun=0"] {
            assert!(!rule.matches(&format!("dry_run=1&{other}")), "{other}");
        }
    }
}
