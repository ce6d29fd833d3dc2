//! The trait that each kind of grant implements, and the checks that kinds share.

use hyper::header::HeaderName;

use super::table::GrantTable;
use crate::base::Result;

/// What one kind of grant allows.
pub trait Terms {
    /// Takes this kind's keys out of `table`.
    fn take(table: &mut GrantTable) -> Result<Self, String>
    where
        Self: Sized;

    /// Writes this kind's keys into `table`.
    fn put(&self, table: &mut GrantTable);

    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Describes what is allowed, without limits and without anything about the host's secrets.
    fn scope(&self) -> String;

    /// Names what no other active grant may have too, such as a port.
    fn claim(&self) -> Option<String> {
        None
    }

    /// The environment variables of the host that it reads.
    fn variables(&self) -> Vec<&String> {
        Vec::new()
    }

    /// The worker's environment variable that gets the URL of the grant's port.
    fn url_variable(&self) -> Option<&str> {
        None
    }
}

pub fn list(items: &[impl ToString]) -> String {
    match items {
        [] => "nothing".into(),
        _ => items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}

pub fn check_header(name: &str) -> Result<(), String> {
    let header = HeaderName::try_from(name).map_err(|_| format!("`{name}` is no header name"))?;
    match header.as_str() {
        "host" | "connection" | "content-length" | "transfer-encoding" | "upgrade" => {
            Err(format!("the relay writes the header `{name}` itself"))
        }
        _ => Ok(()),
    }
}

pub fn check_variable(name: &str) -> Result<(), String> {
    // The name is not quoted: the usual mistake is to write the secret itself here.
    is_identifier(name)
        .then_some(())
        .ok_or_else(|| "the name of a variable is letters, digits and `_`".into())
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
