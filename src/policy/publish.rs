//! A port inside that is shown on the host's loopback.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A port, or `"HOST:INSIDE"` to show it at another. With `HOST` 0, a free one is picked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenPort", into = "WrittenPort")]
pub struct Publish {
    pub host: u16,
    pub inside: u16,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a port such as 3000, or \"8080:3000\"")]
enum WrittenPort {
    Same(u16),
    Mapped(String),
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        match (host.parse(), inside.parse()) {
            (Ok(_), Ok(0)) => Err("port 0 cannot be published: name the one that the server inside listens on, as in 0:3000".into()),
            (Ok(host), Ok(inside)) => Ok(Self { host, inside }),
            _ => Err("write a port such as 3000, or HOST:INSIDE such as 8080:3000".into()),
        }
    }
}

impl TryFrom<WrittenPort> for Publish {
    type Error = String;

    fn try_from(written: WrittenPort) -> Result<Self, String> {
        match written {
            WrittenPort::Same(port) => port.to_string().parse(),
            WrittenPort::Mapped(text) => text.parse(),
        }
    }
}

impl From<Publish> for WrittenPort {
    fn from(Publish { host, inside }: Publish) -> Self {
        if host == inside { Self::Same(host) } else { Self::Mapped(format!("{host}:{inside}")) }
    }
}
