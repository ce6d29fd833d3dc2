//! The worker of the relay's rows: the same program in each sandbox and outside, driven by lines.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use base64::Engine;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::server::{Duplex, head, write_zeros};
use crate::site::Site;
use crate::timing::Helper;

pub const ROLE: &str = "--client";

pub fn checkout_with_client(site: &Site) -> PathBuf {
    let checkout = site.checkout(100);
    fs::copy(std::env::current_exe().unwrap(), checkout.join("client")).unwrap();
    checkout
}

/// `sandbox` is a command that runs the rest of its arguments.
pub fn start(sandbox: &mut Command) -> Helper {
    let mut client = Helper::start(sandbox.args(["--", "./client", ROLE]));
    client.ask("ready");
    client
}

/// `ROUTE SERVER SIZE COUNT` fetches over one connection, and answers with each fetch's seconds.
/// `print SIZE` writes that many bytes.
pub fn serve() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["ready"] => println!(),
            ["print", size] => {
                let mut stdout =
                    File::from(std::io::stdout().as_fd().try_clone_to_owned().unwrap());
                write_zeros(&mut stdout, size.parse().unwrap()).unwrap();
            }
            [route, server, size, count] => {
                let (mut stream, request) = connect(route, server, size);
                let fetch = |_| {
                    let began = Instant::now();
                    exchange(&mut stream, &request);
                    skip(&mut stream, size.parse().unwrap());
                    began.elapsed().as_secs_f64().to_string()
                };
                let count: usize = count.parse().unwrap();
                println!("{}", (0..count).map(fetch).collect::<Vec<_>>().join(" "));
            }
            _ => panic!("cannot read {line:?}"),
        }
    }
}

/// The connection, and the request to send on it.
fn connect(route: &str, server: &str, size: &str) -> (BufReader<Box<dyn Duplex>>, String) {
    let variable = match route {
        "direct" | "secure" => None,
        "http" => Some("SERVER_URL"),
        _ => Some("HTTP_PROXY"),
    };
    let url = variable.map_or(server.into(), |name| std::env::var(name).unwrap());
    let url = url.trim_start_matches("http://").trim_end_matches('/');
    let (login, address) = url.rsplit_once('@').map_or((String::new(), url), |(login, address)| {
        let login: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
        let login = base64::engine::general_purpose::STANDARD.encode(login);
        (format!("proxy-authorization: Basic {login}\r\n"), address)
    });
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    let mut stream = BufReader::new(stream);
    let get = |target: &str, host: &str, more: &str| {
        format!("GET {target}/{size} HTTP/1.1\r\nhost: {host}\r\n{more}\r\n")
    };
    let request = match route {
        "proxy" => get(&format!("http://{server}"), server, &login),
        "tunnel" | "inspected" => {
            exchange(
                &mut stream,
                &format!("CONNECT {server} HTTP/1.1\r\nhost: {server}\r\n{login}\r\n"),
            );
            get("", server, "")
        }
        _ => get("", address, ""),
    };
    let stream: Box<dyn Duplex> = match route {
        "secure" | "inspected" => Box::new(secure(stream.into_inner())),
        _ => Box::new(stream.into_inner()),
    };
    (BufReader::with_capacity(256 << 10, stream), request)
}

/// Starts TLS, trusting the file in `SSL_CERT_FILE`.
fn secure(stream: TcpStream) -> impl Duplex {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(std::env::var("SSL_CERT_FILE").unwrap()).unwrap().flatten(),
    );
    #[allow(deprecated)]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    rustls::StreamOwned::new(
        rustls::ClientConnection::new(config.into(), "127.0.0.2".try_into().unwrap()).unwrap(),
        stream,
    )
}

fn exchange(stream: &mut BufReader<impl Duplex>, request: &str) {
    stream.get_mut().write_all(request.as_bytes()).unwrap();
    let reply = head(stream).unwrap();
    assert!(reply.first().is_some_and(|line| line.contains(" 200")), "{reply:?}");
}

pub fn skip(from: &mut impl BufRead, mut left: usize) {
    while left > 0 {
        let taken = from.fill_buf().unwrap().len().min(left);
        assert!(taken > 0, "the stream ended {left} bytes early");
        from.consume(taken);
        left -= taken;
    }
}
