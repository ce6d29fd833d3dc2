//! Real servers on loopback that remember what reached them.
#![allow(dead_code)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A request or a reply.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { line: read_line(from)?, ..Self::default() };
        while let Some((name, value)) = read_line(from)?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().into()));
        }
        Ok(message)
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self::read_head(from)?;
        if message.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = &read_chunk(from)?[..] {
                message.body.extend(chunk);
            }
        } else if let Some(length) = message.header("content-length") {
            message.body = vec![0; length.parse().unwrap()];
            from.read_exact(&mut message.body)?;
        }
        Ok(message)
    }

    /// Every value of the header, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        let values = self.headers.iter().filter(|(key, _)| key == name);
        values.map(|(_, value)| value.clone()).reduce(|all, value| all + "," + &value)
    }

    /// The path of a request, or the status of a reply.
    pub fn second_word(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    line.strip_suffix("\r\n").map(Into::into).ok_or(io::ErrorKind::UnexpectedEof.into())
}

pub fn read_chunk(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; usize::from_str_radix(&read_line(from)?, 16).unwrap()];
    from.read_exact(&mut chunk)?;
    read_line(from).map(|_| chunk)
}

pub trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}
pub type Connection = BufReader<Box<dyn Duplex>>;

#[derive(Default)]
pub struct Seen {
    pub accepted: AtomicUsize,
    pub ended: AtomicUsize,
    pub requests: Mutex<Vec<Message>>,
    /// What an echo has been sent, or how much `/endless` has written.
    pub bytes: AtomicUsize,
    /// Lets `/hold` answer.
    pub released: AtomicBool,
}

pub struct Server {
    pub address: SocketAddr,
    pub seen: Arc<Seen>,
}

/// A certificate for some names, and the authority that signed it.
pub struct Certified {
    pub authority_pem: String,
    /// The server's certificate and its key.
    pub server_pem: String,
    config: Arc<rustls::ServerConfig>,
}

impl Certified {
    pub fn new(names: &[&str]) -> Self {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let key = || rcgen::KeyPair::generate().unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(params, key()).unwrap();
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let (mut params, key) = (rcgen::CertificateParams::new(names).unwrap(), key());
        params.use_authority_key_identifier_extension = true;
        Self::serving(&params.signed_by(&key, &authority).unwrap(), &key, Some(authority.pem()))
    }

    /// As `openssl req -x509` makes one: it is its own authority.
    pub fn self_signed(name: &str, last_year: i32) -> Self {
        let (mut params, key) = (
            rcgen::CertificateParams::new([name.into()]).unwrap(),
            rcgen::KeyPair::generate().unwrap(),
        );
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        Self::serving(&params.self_signed(&key).unwrap(), &key, None)
    }

    fn serving(
        leaf: &rcgen::Certificate,
        key: &rcgen::KeyPair,
        authority_pem: Option<String>,
    ) -> Self {
        let der = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[allow(deprecated)]
        let builder = rustls::ServerConfig::builder().with_no_client_auth();
        let config = Arc::new(builder.with_single_cert(vec![leaf.der().clone()], der).unwrap());
        Self {
            authority_pem: authority_pem.unwrap_or(leaf.pem()),
            server_pem: leaf.pem() + &key.serialize_pem(),
            config,
        }
    }
}

impl Server {
    pub fn start(
        ip: &str,
        tls: Option<&Certified>,
        serve: impl Fn(&mut Connection, &Seen) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let tls = tls.map(|tls| tls.config.clone());
        Self::on_socket(ip, move |stream, seen| {
            let stream: Box<dyn Duplex> = match tls.clone().map(rustls::ServerConnection::new) {
                Some(tls) => Box::new(rustls::StreamOwned::new(tls.unwrap(), stream)),
                None => Box::new(stream),
            };
            serve(&mut BufReader::new(stream), seen)
        })
    }

    pub fn on_socket(
        ip: &str,
        serve: impl Fn(TcpStream, &Seen) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let (seen, serve) = (server.seen.clone(), Arc::new(serve));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, serve) = (seen.clone(), serve.clone());
                seen.accepted.fetch_add(1, SeqCst);
                let _ = stream.set_nodelay(true);
                std::thread::spawn(move || {
                    let _ = serve(stream, &seen);
                    seen.ended.fetch_add(1, SeqCst);
                });
            }
        });
        server
    }

    /// On 127.0.0.2, which clients do not exempt from the proxy.
    pub fn web() -> Self {
        Self::start("127.0.0.2", None, web)
    }

    pub fn echo() -> Self {
        Self::start("127.0.0.2", None, echo)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn requests(&self) -> Vec<Message> {
        self.seen.requests.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> usize {
        self.seen.accepted.load(SeqCst)
    }

    pub fn open(&self) -> usize {
        let ended = self.seen.ended.load(SeqCst);
        self.accepted() - ended
    }

    pub fn bytes(&self) -> usize {
        self.seen.bytes.load(SeqCst)
    }

    pub fn release(&self) {
        self.seen.released.store(true, SeqCst);
    }
}

pub fn echo(connection: &mut Connection, seen: &Seen) -> io::Result<()> {
    while let bytes @ [_, ..] = &connection.fill_buf()?.to_vec()[..] {
        connection.consume(bytes.len());
        seen.bytes.fetch_add(bytes.len(), SeqCst);
        connection.get_mut().write_all(bytes)?;
    }
    Ok(())
}

pub fn respond(to: &mut impl Write, status: &str, body: &[u8]) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    to.write_all(&[head.as_bytes(), body].concat())?;
    to.flush()
}

/// What it does depends on the last segment of the path; by default it says `hello`.
pub fn web(connection: &mut Connection, seen: &Seen) -> io::Result<()> {
    const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    loop {
        let request = Message::read(connection)?;
        seen.requests.lock().unwrap().push(request.clone());
        let out = connection.get_mut();
        let key = request.header("x-api-key").unwrap_or_default();
        match request.second_word().rsplit('/').next().unwrap_or_default() {
            _ if request.line.starts_with("HEAD") => {
                out.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")?;
            }
            "mirror" => respond(out, "200 OK", &request.body)?,
            "empty" => out.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?,
            "bad-key" => {
                respond(
                    out,
                    &format!("401 No\r\nX-Got: {key}"),
                    format!("bad: {key}.").as_bytes(),
                )?;
            }
            "moved" => respond(out, &format!("302 Found\r\nLocation: {}", request.text()), b"")?,
            "hold" => {
                eventually("the reply is released", || seen.released.load(SeqCst));
                respond(out, "200 OK", b"hello")?;
            }
            "close" => return respond(out, "200 OK", b"hello"),
            "vanish" => return Ok(()),
            "truncated" => return out.write_all(&[CHUNKED, b"4\r\npart\r\n"].concat()),
            "stream" => {
                out.write_all(CHUNKED)?;
                loop {
                    out.write_all(b"5\r\ntick\n\r\n").and_then(|()| out.flush())?;
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            "endless" => {
                out.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                loop {
                    seen.bytes.fetch_add(out.write(&[b'x'; 1 << 16])?, SeqCst);
                }
            }
            "socket" => {
                out.write_all(
                    b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
                )?;
                return echo(connection, seen);
            }
            _ => respond(out, "200 OK", b"hello")?,
        }
    }
}
