//! Both ends of the proof's HTTPS: the synthetic worker's client, and a server on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::base::lock;
use crate::host::authorities;

/// The server's name, which only the proof's policy resolves.
pub const NAME: &str = "proof.test";

pub struct SecureServer {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl SecureServer {
    /// Writes the server's certificate to the file `trusted`.
    pub fn start(trusted: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let made = rcgen::generate_simple_self_signed([NAME.into()])?;
        std::fs::write(trusted, authorities::pem(&[made.cert.der().to_vec()].into()))?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()).into();
        #[allow(deprecated, reason = "the post-quantum provider needs a far larger C build")]
        let config = Arc::new(
            ServerConfig::builder()
                .with_no_client_auth()
                .with_single_cert(vec![made.cert.into()], key)?,
        );
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { port: listener.local_addr()?.port(), heads: Arc::default() };
        let heads = server.heads.clone();
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let Ok(tls) = ServerConnection::new(config.clone()) else { continue };
                let mut stream = StreamOwned::new(tls, connection);
                lock(&heads).push(read_head(&mut stream));
                let _ = stream.write_all(super::server::WHOLE).and_then(|()| stream.flush());
            }
        });
        Ok(server)
    }

    /// The head of each request that has arrived.
    pub fn heads(&self) -> Vec<String> {
        lock(&self.heads).clone()
    }
}

fn read_head(from: impl Read) -> String {
    let lines = BufReader::new(from).lines().map_while(Result::ok);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
}

/// Returns the head of the reply to `GET path`, trusting the file in `SSL_CERT_FILE`.
pub fn fetch(
    mut connection: TcpStream,
    is_proxy: bool,
    host: &str,
    path: &str,
) -> io::Result<String> {
    if is_proxy {
        write!(connection, "CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n")?;
        read_head(&connection);
    }
    let (file, mut roots) =
        (std::env::var_os("SSL_CERT_FILE").unwrap_or_default(), RootCertStore::empty());
    roots.add_parsable_certificates(
        authorities::read(file.as_ref()).map_err(io::Error::other)?.into_iter().map(Into::into),
    );
    #[allow(deprecated, reason = "the post-quantum provider needs a far larger C build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let tls = ClientConnection::new(config.into(), NAME.try_into().map_err(io::Error::other)?)
        .map_err(io::Error::other)?;
    let mut stream = StreamOwned::new(tls, connection);
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    Ok(read_head(stream))
}
