//! Checks the names of headers, variables and parameters.

use hyper::header::HeaderName;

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
