//! Sizes, lengths of time and budgets as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SIZE_UNITS: [(&str, u64); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

/// A number of bytes. `4g`, `4GB` and `4GiB` are the same, as they are to podman.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a size; write one like 512MiB or 4g");
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
        let (number, unit) = lower.split_at(digits);
        let shift = match unit.trim_start() {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(invalid()),
        };
        let bytes = match number.parse::<u64>() {
            Ok(whole) => u128::from(whole) << shift,
            Err(_) => {
                (number.parse::<f64>().map_err(|_| invalid())? * (1u64 << shift) as f64) as u128
            }
        };
        i64::try_from(bytes)
            .map(|bytes| Self(bytes as u64))
            .map_err(|_| format!("`{text}` is too large"))
    }
}

impl fmt::Display for Size {
    /// Rounded, for people.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIZE_UNITS.iter().find(|(_, unit)| self.0 >= *unit) {
            Some((name, unit)) if self.0.is_multiple_of(*unit) => {
                write!(f, "{} {name}", self.0 / unit)
            }
            Some((name, unit)) => write!(f, "{:.1} {name}", self.0 as f64 / *unit as f64),
            None => write!(f, "{} B", self.0),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

/// A length of time: `90s`, `5m`, `1h 30m`, `2d`, or a number of seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// The limit, which keeps the sum of a span and a clock from overflowing.
    const MAX_LENGTH: Duration = Duration::from_secs(3650 * 24 * 3600);
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = match text.trim().parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => (text.trim().to_ascii_lowercase().parse::<jiff::Span>().ok())
                .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
                .and_then(|signed| Duration::try_from(signed).ok()),
        };
        match duration {
            Some(duration) if duration <= Self::MAX_LENGTH => Ok(Self(duration)),
            Some(_) => Err(format!("`{text}` is longer than ten years")),
            None => Err(format!("`{text}` is not a length of time; write one like 90s, 5m or 2h")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:#}",
            jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX)
        )
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a model grant may spend: `2M` tokens, or `5usd`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    Tokens(u64),
    /// In millionths of a US dollar.
    Money(u64),
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let (make, scale): (fn(u64) -> Self, f64) = match unit {
            "" => (Self::Tokens, 1.0),
            "k" => (Self::Tokens, 1e3),
            "m" => (Self::Tokens, 1e6),
            "b" => (Self::Tokens, 1e9),
            "usd" => (Self::Money, 1e6),
            _ => (Self::Tokens, 0.0),
        };
        let amount = number.trim().parse::<f64>().map(|number| (number * scale).round());
        let amount = amount.ok().filter(|amount| (1.0..=1e15).contains(amount));
        amount.map(|amount| make(amount as u64)).ok_or_else(|| {
            format!("`{text}` is not a budget; write tokens like 2M or 500k, or money like 5usd")
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tokens(tokens) => write!(f, "{tokens}"),
            Self::Money(millionths) => write!(f, "{}usd", *millionths as f64 / 1e6),
        }
    }
}

impl Serialize for Budget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

struct NumberOrText<T> {
    expected: &'static str,
    takes_fractions: bool,
    unit: std::marker::PhantomData<T>,
}

impl<T: FromStr<Err = String>> de::Visitor<'_> for NumberOrText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        match self.takes_fractions {
            true => self.visit_str(&number.to_string()),
            false => Err(E::invalid_type(de::Unexpected::Float(number), &self)),
        }
    }
}

macro_rules! number_or_text {
    ($unit:ident, $numbers:tt, $expected:literal) => {
        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(NumberOrText {
                    expected: $expected,
                    takes_fractions: $numbers.contains(&"number"),
                    unit: std::marker::PhantomData,
                })
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let types = [&["string"][..], &$numbers].concat();
                json_schema!({ "type": types, "description": $expected })
            }
        }
    };
}

number_or_text!(Budget, ["integer"], "tokens such as \"2M\", or money such as \"5usd\"");
number_or_text!(Size, ["integer"], "a size such as \"4GiB\", or a number of bytes");
number_or_text!(
    Span,
    ["integer", "number"],
    "a length of time such as \"2h\", or a number of seconds"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_decimal_and_reads_back_what_it_prints() {
        for (text, budget) in [
            ("2M", Budget::Tokens(2_000_000)),
            ("1.5k", Budget::Tokens(1500)),
            ("0.07 USD", Budget::Money(70_000)),
        ] {
            assert_eq!((text.parse(), budget.to_string().parse()), (Ok(budget), Ok(budget)));
        }
        for text in ["", "0", "-5usd", "5eur", "$5", "1e9", "nan", "9999999999b"] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["4g", "4GB", "4GiB", "4 gib", "4096m", "4294967296"] {
            assert_eq!(text.parse(), Ok(Size(4 << 30)), "{text}");
        }
        assert_eq!("1.5k".parse(), Ok(Size(1536)));
        for text in ["", "g", "-1g", "4x", "99999999999t", "1.2.3"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn spans_read_back_what_they_print() {
        for (text, millis) in
            [("90", 90_000), ("1h 30m", 5_400_000), ("2d", 172_800_000), ("250ms", 250)]
        {
            let span: Span = text.parse().unwrap();
            assert_eq!(span.0, Duration::from_millis(millis));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        for text in ["", "-5s", "soon", "1e300", "nan", "99999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
