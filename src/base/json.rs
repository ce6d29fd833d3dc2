//! Parses JSON that a check and a server must read alike.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const MAX_KEYS: usize = 100_000;

pub type Object = Map<String, Value>;

/// Parses one JSON object, and refuses a key that comes twice at any depth.
///
/// Parsers disagree on which of the two counts. Some also ignore case, so the top level may not have
/// two spellings of one key either.
pub fn unambiguous_object(bytes: &[u8]) -> Result<Object, String> {
    let malformed = |error| format!("the body is not plain JSON: {error}");
    serde_json::from_slice::<UniqueKeys>(bytes).map_err(malformed)?;
    match serde_json::from_slice(bytes).map_err(malformed)? {
        Value::Object(object) => refuse_lookalikes(object.keys()).map(|()| object),
        _ => Err("the body is not one JSON object; a batch is not accepted".into()),
    }
}

/// As [`unambiguous_object`], for a large one: its values stay text.
pub fn unambiguous_members(bytes: &[u8]) -> Result<BTreeMap<String, &RawValue>, String> {
    let malformed = |error| format!("the body is not one plain JSON object: {error}");
    serde_json::from_slice::<UniqueKeys>(bytes).map_err(malformed)?;
    let members: BTreeMap<_, _> = serde_json::from_slice(bytes).map_err(malformed)?;
    refuse_lookalikes(members.keys()).map(|()| members)
}

/// Refuses two keys that differ only in case.
pub fn refuse_lookalikes<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    match keys.find(|key| !seen.insert(key.to_uppercase().to_lowercase())) {
        Some(key) => Err(format!("the body has two spellings of the key `{key}`")),
        None => Ok(()),
    }
}

/// Any JSON value in which no object has a key twice.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64));
    accept!(visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = map.next_entry::<String, Self>()? {
            if seen.len() == MAX_KEYS {
                return Err(A::Error::custom(format!("an object has over {MAX_KEYS} keys")));
            }
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("the key `{key}` comes twice")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_with_one_reading_is_accepted() {
        for text in [
            r#"{"a": 1, "a": 2}"#,
            r#"{"a": 1, "\u0061": 2}"#,
            r#"{"p": [{"a": 1, "a": 1}]}"#,
            r#"{"params": 1, "Paramſ": 2}"#,
            "[{}]",
            "{}{}",
        ] {
            assert!(unambiguous_object(text.as_bytes()).is_err(), "{text}");
        }
        assert!(unambiguous_object(br#"{"p": {"a": null, "A": [1.5, true, "x"]}}"#).is_ok());
    }
}
