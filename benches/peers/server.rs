//! An upstream on loopback: `GET /N` gives N bytes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;

pub trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

pub fn start() -> SocketAddr {
    listen(None)
}

/// The same over TLS. The certificate of its authority is written to the file `trusted`.
pub fn start_secure(trusted: &Path) -> SocketAddr {
    let (mut params, key) =
        (rcgen::CertificateParams::default(), || rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "bench authority");
    let (authority, key) = (rcgen::CertifiedIssuer::self_signed(params, key()).unwrap(), key());
    std::fs::write(trusted, authority.pem()).unwrap();
    let leaf = rcgen::CertificateParams::new(["127.0.0.2".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    #[allow(deprecated)]
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    listen(Some(
        builder
            .with_single_cert(vec![leaf.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .unwrap()
            .into(),
    ))
}

fn listen(tls: Option<Arc<rustls::ServerConfig>>) -> SocketAddr {
    // Both sandboxes tell clients to reach 127.0.0.1 without the proxy.
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            match tls.clone().map(|config| rustls::ServerConnection::new(config).unwrap()) {
                Some(tls) => {
                    std::thread::spawn(move || answer(rustls::StreamOwned::new(tls, stream)))
                }
                None => std::thread::spawn(move || answer(stream)),
            };
        }
    });
    address
}

fn answer(stream: impl Duplex) -> io::Result<()> {
    let mut requests = BufReader::new(stream);
    while let Some(line) = head(&mut requests)?.first() {
        let size: u64 = line.split(' ').nth(1).unwrap()[1..].parse().unwrap();
        let mut reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {size}\r\n\r\n").into_bytes();
        // A small reply is one write.
        let first = size.min(1024);
        reply.resize(reply.len() + first as usize, 0);
        requests.get_mut().write_all(&reply)?;
        write_zeros(requests.get_mut(), size - first)?;
        requests.get_mut().flush()?;
    }
    Ok(())
}

pub fn write_zeros(to: &mut impl Write, mut left: u64) -> io::Result<()> {
    static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
    while left > 0 {
        left -= to.write(&ZEROS[..ZEROS.len().min(left as usize)])? as u64;
    }
    Ok(())
}

/// The lines of an HTTP head; none if the stream has ended.
pub fn head(from: &mut impl BufRead) -> io::Result<Vec<String>> {
    from.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}
