//! Takes the access token out of another program's stored login. Its refresh token is never read.

use base64::Engine;
use hyper::HeaderMap;
use hyper::header::HeaderName;
use jiff::Timestamp;
use serde_json::Value;

use crate::policy::grant::JsonCredential;

pub struct Login {
    pub token: String,
    pub expires: Option<Timestamp>,
    pub headers: HeaderMap,
}

impl Login {
    /// No error quotes the file, since it holds secrets.
    pub fn parse(bytes: &[u8], keys: &JsonCredential) -> Result<Self, String> {
        let file: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)
            .map_err(|_| "it is not JSON")?;
        let at = |key: &str| key.split('.').fold(&file, |value, name| &value[name]);
        let token =
            at(&keys.token).as_str().ok_or_else(|| format!("it has no `{}`", keys.token))?;
        let expires = match &keys.expires {
            Some(key) => at(key)
                .as_i64()
                .and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()),
            None => jwt_expiry(token),
        };
        let header = |(name, key): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, at(key).as_str()?.parse().ok()?))
        };
        Ok(Self {
            token: token.into(),
            expires,
            headers: keys.headers.iter().filter_map(header).collect(),
        })
    }
}

fn jwt_expiry(token: &str) -> Option<Timestamp> {
    let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?.trim_end_matches('='))
        .ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
}
