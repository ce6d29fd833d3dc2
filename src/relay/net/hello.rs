//! Refuses a TLS handshake for another name than the one that a tunnel leads to.
//!
//! One address often serves many sites, and the name in the ClientHello picks among them.

use bytes::{Bytes, BytesMut};
use rustls::server::Acceptor;

use super::address::is_localhost;
use super::pump::Filter;
use crate::policy::grant::Host;

/// How many chunks may come before a handshake, as they do in protocols that switch to TLS.
const MAX_CHUNKS: u8 = 8;

/// The default checks nothing.
#[derive(Default)]
pub struct HelloCheck {
    /// `None` once there is nothing left to check.
    expected: Option<Host>,
    chunks_passed: u8,
    /// The start of a handshake, of which no byte goes out until its name is known.
    held: BytesMut,
    reader: Option<Box<Acceptor>>,
}

impl HelloCheck {
    /// An address is granted with every name that it serves, and so is `localhost`.
    pub fn expecting(host: &Host) -> Self {
        let is_name = matches!(host, Host::Name(_)) && !is_localhost(host);
        Self { expected: is_name.then(|| host.clone()), ..Self::default() }
    }

    /// The name that the handshake asks for, if any. The outer `None` asks for more bytes.
    fn read(&mut self, mut bytes: &[u8]) -> Result<Option<Option<String>>, String> {
        let reader = self.reader.get_or_insert_default();
        while !bytes.is_empty() {
            reader.read_tls(&mut bytes).map_err(|error| error.to_string())?;
            if let Some(accepted) = reader.accept().map_err(|(error, _)| error.to_string())? {
                return Ok(Some(accepted.client_hello().server_name().map(Into::into)));
            }
        }
        Ok(None)
    }
}

impl Filter for HelloCheck {
    fn is_idle(&self) -> bool {
        self.expected.is_none()
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        self.held.extend_from_slice(&chunk);
        // Some servers skip an alert or a ChangeCipherSpec that comes before the handshake.
        match self.held[..] {
            [20..=22, 3, 1..=4, ..] => {}
            // With any other version these bytes may well begin another protocol, so more must match.
            [22, 0..=15, _, 0..=64, _, 1, ..]
            | [20..=22, 0..=15, _, 0, 0, ..]
            | [20, 0..=15, _, 0, 1, ..]
            | [21, 0..=15, _, 0, 2, ..] => {}
            [20..=22] | [20..=22, 0..=15, ..] if self.chunks_passed == 0 && self.held.len() < 6 => {
                return Ok(Bytes::new());
            }
            _ => {
                self.chunks_passed += 1;
                self.expected.take_if(|_| self.chunks_passed == MAX_CHUNKS);
                return Ok(self.held.split().freeze());
            }
        }
        let unread = if self.reader.is_some() { chunk } else { Bytes::copy_from_slice(&self.held) };
        match self.read(&unread) {
            Ok(None) => return Ok(Bytes::new()),
            Ok(Some(Some(name))) if name.parse().ok() != self.expected => {
                return Err(format!("its TLS handshake is for another name, {name}"));
            }
            Err(why) => return Err(format!("the name in its TLS handshake cannot be read: {why}")),
            _ => {}
        }
        (self.expected, self.reader) = (None, None);
        Ok(self.held.split().freeze())
    }

    /// A handshake that was cut short is dropped. What was too short to be one is not.
    fn rest(&mut self) -> Bytes {
        if self.reader.is_some() { Bytes::new() } else { self.held.split().freeze() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(name: &str) -> Vec<u8> {
        #[allow(deprecated)]
        let config = rustls::ClientConfig::builder()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        let mut client =
            rustls::ClientConnection::new(config.into(), name.to_owned().try_into().unwrap())
                .unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    /// What passes of `chunks`, and whether they were refused.
    fn passed<'a>(host: &str, chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, bool) {
        let (mut check, mut out) = (HelloCheck::expecting(&host.parse().unwrap()), Vec::new());
        for chunk in chunks {
            match (!check.is_idle()).then(|| check.filter(Bytes::copy_from_slice(chunk))) {
                Some(Err(_)) => return (out, true),
                Some(Ok(bytes)) => out.extend(bytes),
                None => out.extend(chunk),
            }
        }
        out.extend(check.rest());
        (out, false)
    }

    #[test]
    fn no_byte_of_a_handshake_for_another_name_passes_however_it_is_cut() {
        let in_records = |hello: &[u8]| -> Vec<u8> {
            hello[5..]
                .chunks(9)
                .flat_map(|part| [&[22, 3, 1, 0, part.len() as u8], part].concat())
                .collect()
        };
        for size in [1, 2, 7, 4096] {
            for shape in [<[u8]>::to_vec, in_records] {
                let [own, other] = ["Docs.test", "other.test"].map(|name| shape(&hello(name)));
                assert_eq!(passed("docs.test", own.chunks(size)), (own.clone(), false));
                assert_eq!(passed("docs.test", other.chunks(size)), (Vec::new(), true));
            }
        }
    }

    #[test]
    fn a_handshake_is_found_after_a_preamble_and_not_hidden_by_an_alert() {
        let other = hello("other.test");
        assert_eq!(
            passed("db.test", [&b"STARTTLS\r\n"[..], &other]),
            (b"STARTTLS\r\n".into(), true)
        );
        assert_eq!(passed("db.test", [&[21, 3, 1, 0, 2, 1, 90][..], &other]), (Vec::new(), true));
    }

    #[test]
    fn no_version_of_a_record_hides_a_handshake() {
        for (major, minor) in [(3, 0), (3, 5), (3, 255), (0, 0), (15, 1)] {
            let mut other = hello("other.test");
            other[1..3].copy_from_slice(&[major, minor]);
            for before in [&[][..], &[21, major, minor, 0, 2, 1, 90], &[22, major, minor, 0, 0]] {
                for size in [1, 4096] {
                    let bytes = [before, &other].concat();
                    assert_eq!(passed("db.test", bytes.chunks(size)), (Vec::new(), true));
                }
            }
        }
    }

    #[test]
    fn other_protocols_handshakes_without_a_name_and_addresses_pass() {
        let length_790 = [22, 3, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0xdd, 7];
        for (host, bytes) in [
            ("db.test", b"SSH-2.0-x\r\n".to_vec()),
            ("db.test", length_790.into()),
            ("db.test", vec![22]),
            ("db.test", hello("192.0.2.1")),
            ("192.0.2.1", hello("other.test")),
        ] {
            assert_eq!(passed(host, [&bytes[..]]), (bytes.clone(), false));
        }
    }
}
