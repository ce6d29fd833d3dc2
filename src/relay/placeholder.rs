//! The stand-in that the worker gets for a token. Clients check a token's shape before they send it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use sha2::{Digest, Sha256};

/// How vendors mark their tokens. A longer mark comes before its own beginning.
const PREFIXES: [&str; 25] = [
    "github_pat_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "glpat-",
    "npm_",
    "pypi-",
    "hf_",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-proj-",
    "sk-or-v1-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "AIza",
    "AKIA",
    "dop_v1_",
    "lin_api_",
    "ntn_",
    "eyJ",
];

/// A token with the vendor's mark, the length and the alphabet of `secret`. Its characters come from
/// `seed` alone, so it tells nothing else of the secret.
pub fn shaped_like(secret: &[u8], seed: &str) -> String {
    let prefix = PREFIXES
        .into_iter()
        .find(|prefix| secret.starts_with(prefix.as_bytes()))
        .unwrap_or_default();
    let rest = &secret[prefix.len()..];
    let alphabets: [&[u8]; 3] = [
        b"0123456789abcdef",
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ",
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
    ];
    let fits = |alphabet: &&[u8]| rest.iter().all(|byte| *byte == b'-' || alphabet.contains(byte));
    let alphabet = alphabets.into_iter().find(fits).unwrap_or(alphabets[2]);
    // These divide a token into its parts. In other tokens, they are part of the secret.
    let is_separator = |byte: u8| match byte {
        b'.' => prefix == "eyJ",
        b'-' => alphabet == alphabets[0],
        b'_' => prefix == "github_pat_",
        _ => false,
    };
    let random = (0..).flat_map(|block: u32| Sha256::digest(format!("{seed}:{block}")));
    let characters = rest.iter().zip(random).map(|(byte, random)| match is_separator(*byte) {
        true => *byte as char,
        false => alphabet[usize::from(random) % alphabet.len()] as char,
    });
    prefix.chars().chain(characters).collect()
}

/// The worker's Basic authentication with `secret` in it, if its user or password is the placeholder.
pub fn swap_in_basic(headers: &HeaderMap, placeholder: &str, secret: &[u8]) -> HeaderMap {
    let swapped = headers.get(AUTHORIZATION).and_then(|value| {
        let (_, encoded) = value
            .to_str()
            .ok()?
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        let login = match login.split_once(':')? {
            (user, password) if password == placeholder => [user.as_bytes(), b":", secret].concat(),
            (user, password) if user == placeholder => [secret, b":", password.as_bytes()].concat(),
            _ => return None,
        };
        let mut value =
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
        value.set_sensitive(true);
        Some((AUTHORIZATION, value))
    });
    swapped.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_has_the_shape_of_its_token_and_nothing_more_of_it() {
        for (one, other, shape) in [
            ("ghp_aB3dE6gH9jK2mN5pQ8sT", "ghp_Zz9Yy8Xx7Ww6Vv5Uu4Tt", "ghp_[0-9A-Za-z]{20}"),
            ("0123abcd-89ef", "ffff0000-1111", "[0-9a-f]{8}-[0-9a-f]{4}"),
            ("my_Secret-word", "an-Other_pass!", "[0-9A-Za-z]{14}"),
        ] {
            let made = shaped_like(one.as_bytes(), "seed");
            assert!(regex::Regex::new(&format!("^{shape}$")).unwrap().is_match(&made), "{made}");
            assert_eq!(made, shaped_like(other.as_bytes(), "seed"));
            assert_ne!(made, shaped_like(one.as_bytes(), "another seed"));
        }
    }
}
