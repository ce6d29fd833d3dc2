//! Undoes a `Content-Encoding`, for a body that the relay has to read.

use std::borrow::Cow;
use std::io::{self, Read};

use hyper::{HeaderMap, header};

use crate::base::Size;

/// The body's encoding in lower case. It is empty if there is none.
pub fn of(headers: &HeaderMap) -> String {
    let values = headers.get_all(header::CONTENT_ENCODING).into_iter();
    let names = values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
    Vec::from_iter(names.filter(|name| name != "identity")).join(",")
}

pub fn reader<'a>(encoding: &str, bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match encoding {
        "" => Box::new(bytes),
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(bytes)),
        "zstd" => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?)
        }
        other => return Err(io::Error::other(format!("the encoding {other} is not known"))),
    })
}

/// Decodes a whole body, to at most `limit` bytes.
pub fn decode<'a>(encoding: &str, bytes: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, String> {
    if encoding.is_empty() {
        return Ok(bytes.into());
    }
    let mut plain = Vec::new();
    (reader(encoding, bytes)
        .and_then(|reader| reader.take(limit as u64 + 1).read_to_end(&mut plain)))
    .map_err(|error| format!("the body cannot be decoded: {error}"))?;
    match plain.len() <= limit {
        true => Ok(plain.into()),
        false => Err(format!("the body is over {}", Size(limit as u64))),
    }
}
