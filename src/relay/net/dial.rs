//! Reaches an upstream: resolve once, check the addresses, and dial those very addresses.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::address::{Reach, is_localhost};
use super::proxy::UpstreamProxy;
use super::stream::Stream;
use super::tls::Tls;
use crate::base::{Context, ErrorKind, Result};
use crate::policy::RelaySettings;
use crate::policy::grant::{Endpoint, Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The head start that each address gets on the next.
const STAGGER: Duration = Duration::from_millis(250);
/// How long a name is looked up whose address only the upstream proxy needs.
const SIDE_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_ADDRESSES: usize = 8;
const MAX_LOOKUPS: usize = 16;
const MAX_PROXY_REPLY: usize = 16 << 10;

pub struct Dialer {
    settings: RelaySettings,
    pinned: HashMap<Host, IpAddr>,
    proxy: Option<UpstreamProxy>,
    tls: Tls,
    lookups: Arc<Semaphore>,
}

pub enum DialError {
    Failed(String),
    /// No address of the endpoint may be dialled. The nearest needs this reach.
    OutOfReach(Endpoint, Reach),
}

fn failed(why: impl std::fmt::Display) -> DialError {
    DialError::Failed(why.to_string())
}

impl Dialer {
    /// `authorities` are files of those that are trusted beside the system's.
    pub fn new(
        settings: &RelaySettings,
        context: &Context,
        authorities: Vec<PathBuf>,
    ) -> Result<Self> {
        let pin = |(name, address): (&String, &IpAddr)| match name.parse() {
            Ok(host) => Ok((host, *address)),
            Err(why) => Err(ErrorKind::InvalidInput
                .error(format!("[relay] resolve cannot name `{name}`"))
                .because(why)),
        };
        Ok(Self {
            pinned: settings.resolve.iter().map(pin).collect::<Result<_>>()?,
            proxy: UpstreamProxy::choose(settings, context)?,
            tls: Tls::new(
                settings.ca.as_deref().map(|ca| context.expand_home(ca)).transpose()?.as_deref(),
                authorities,
            )?,
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            settings: settings.clone(),
        })
    }

    pub fn proxy_login(&self) -> Option<&str> {
        self.proxy.as_ref()?.login.as_deref()
    }

    /// The upstream proxy, unless `to` is dialled without it.
    fn proxy_for(&self, to: &Endpoint) -> Option<&Url> {
        let direct = is_localhost(&to.host)
            || matches!(to.host, Host::Address(address) if address.is_loopback())
            || self.pinned.contains_key(&to.host)
            || self.settings.no_proxy.iter().any(|rule| rule.covers_host(&to.host));
        self.proxy.as_ref().filter(|proxy| !direct && !proxy.exempts(to)).map(|proxy| &proxy.url)
    }

    /// The upstream proxy that is to read requests to `url` in the clear. The host's own does not
    /// get those for the private network: they may carry a credential, and it is named for HTTPS.
    pub fn plain_proxy_for(&self, url: &Url, reach: Reach) -> Option<&Url> {
        let is_kept_out = self.is_proxy_ambient() && reach > Reach::Public;
        self.proxy_for(&url.endpoint).filter(|_| !url.tls && !is_kept_out)
    }

    fn is_proxy_ambient(&self) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.is_ambient)
    }

    /// Connects for HTTP requests to `url`. For plain HTTP the connection may be to the proxy.
    pub async fn http(
        &self,
        url: &Url,
        reach: Reach,
        offers_http2: bool,
    ) -> Result<Stream, DialError> {
        let to = &url.endpoint;
        match self.plain_proxy_for(url, reach) {
            Some(proxy) => self.to_proxy(proxy, to, reach).await,
            None if url.tls => {
                self.secure_if(url, self.tunnel(to, reach).await?, offers_http2).await
            }
            None => self.direct(to, reach).await,
        }
    }

    /// Connects to `to`, through the upstream proxy if there is one.
    pub async fn tunnel(&self, to: &Endpoint, reach: Reach) -> Result<Stream, DialError> {
        let Some(proxy) = self.proxy_for(to) else { return self.direct(to, reach).await };
        let mut stream = self.to_proxy(proxy, to, reach).await?;
        let Err(error) = in_time(self.ask_proxy(&mut stream, to)).await else { return Ok(stream) };
        // A web proxy refuses other ports, which ssh and database clients dial directly outside.
        if self.is_proxy_ambient()
            && ![80, 443].contains(&to.port)
            && let Ok(stream) = self.direct(to, reach).await
        {
            return Ok(stream);
        }
        Err(failed(format!("the upstream proxy did not reach {to}: {error}")))
    }

    pub async fn direct(&self, to: &Endpoint, reach: Reach) -> Result<Stream, DialError> {
        let addresses = match self.pinned.get(&to.host) {
            Some(address) => vec![*address],
            None => {
                let found = (in_time(self.resolve(&to.host)).await)
                    .map_err(|error| failed(format!("cannot resolve {}: {error}", to.host)))?;
                self.permitted(to, &found, reach)?
            }
        };
        (in_time(connect_first(&addresses, to.port)).await.inspect(keep_alive).map(Stream::tcp))
            .map_err(|error| failed(format!("cannot connect to {to}: {error}")))
    }

    /// Connects to the upstream proxy, which resolves names itself. One that was not chosen with
    /// immure in mind may reach private addresses, so a name that resolves here is checked too.
    async fn to_proxy(
        &self,
        proxy: &Url,
        to: &Endpoint,
        reach: Reach,
    ) -> Result<Stream, DialError> {
        if let Host::Address(address) = to.host {
            self.permitted(to, &[address], reach)?;
        } else if self.is_proxy_ambient()
            && let Ok(Ok(found)) = timeout(SIDE_LOOKUP_TIMEOUT, self.resolve(&to.host)).await
        {
            self.permitted(to, &found, reach)?;
        }
        self.secure_if(proxy, self.direct(&proxy.endpoint, Reach::Any).await?, false).await
    }

    async fn secure_if(
        &self,
        url: &Url,
        stream: Stream,
        offers_http2: bool,
    ) -> Result<Stream, DialError> {
        if !url.tls {
            return Ok(stream);
        }
        let secured = async {
            self.tls
                .secure(stream, &url.endpoint.host, offers_http2)
                .await
                .map_err(io::Error::other)
        };
        in_time(secured).await.map_err(failed)
    }

    fn permitted(
        &self,
        to: &Endpoint,
        found: &[IpAddr],
        reach: Reach,
    ) -> Result<Vec<IpAddr>, DialError> {
        reach.select(found, &self.settings.private_networks, is_own).map_err(
            |nearest| match nearest {
                None => failed(format!("{} has no address", to.host)),
                Some((needed, _)) => DialError::OutOfReach(to.clone(), needed),
            },
        )
    }

    async fn resolve(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            _ if is_localhost(host) => {
                return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
            }
            Host::Name(name) => name.clone(),
        };
        // A lookup cannot be cancelled. On a thread of its own it delays nobody's shutdown.
        let turn = self.lookups.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("resolve".into()).spawn(move || {
            let found = (name.as_str(), 0).to_socket_addrs();
            let _ = answer.send(found.map(|found| found.map(|socket| socket.ip()).collect()));
            drop(turn);
        })?;
        answered.await.map_err(io::Error::other)?
    }

    async fn ask_proxy(&self, stream: &mut Stream, to: &Endpoint) -> io::Result<()> {
        let login = self.proxy_login().map(|login| format!("Proxy-Authorization: {login}\r\n"));
        let login = login.unwrap_or_default();
        stream
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n").as_bytes())
            .await?;
        stream.flush().await?;
        // Byte by byte, since what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_PROXY_REPLY {
                return Err(io::Error::other("its reply is too long"));
            }
            head.push(stream.read_u8().await?);
        }
        let status = head.strip_prefix(b"HTTP/1.").and_then(|rest| rest.get(2..5));
        match status.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok()) {
            Some(200..300) => Ok(()),
            Some(407) => Err(io::Error::other("it wants a login; see [relay] proxy_auth_env")),
            Some(status) => Err(io::Error::other(format!("it answered {status}"))),
            None => Err(io::Error::other("it does not speak HTTP")),
        }
    }
}

/// Turns TCP keep-alive on. Without it, a middlebox drops a connection that awaits a slow reply.
fn keep_alive(stream: &TcpStream) {
    // These fail only on a socket that is already dead.
    let _ = sockopt::set_tcp_keepidle(stream, KEEP_ALIVE);
    let _ = sockopt::set_tcp_keepintvl(stream, KEEP_ALIVE);
    let _ = sockopt::set_socket_keepalive(stream, true);
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, step).await?
}

/// Whether `address` is this host's own. It connects a datagram socket, which sends nothing.
fn is_own(address: IpAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((address, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}

/// Tries the addresses in order, overlapping, so that a dead IPv6 route costs a moment only.
async fn connect_first(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let first_is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let mut order = addresses.to_vec();
    if let Some(other) = order.iter().position(|address| address.is_ipv4() != first_is_v4) {
        order.swap(1, other);
    }
    let mut waiting = order.into_iter().take(MAX_ADDRESSES).peekable();
    let mut attempts = Vec::new();
    loop {
        let next = waiting.next().map(|address| SocketAddr::new(address, port));
        attempts.extend(next.map(|address| Box::pin(TcpStream::connect(address))));
        let any_done = std::future::poll_fn(|context| {
            let mut polled =
                attempts.iter_mut().map(|attempt| attempt.as_mut().poll(context)).enumerate();
            polled
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(index, poll)| poll.map(|result| (index, result)))
        });
        tokio::select! {
            (index, result) = any_done => {
                drop(attempts.swap_remove(index));
                if result.is_ok() || (attempts.is_empty() && waiting.peek().is_none()) {
                    return result;
                }
            }
            () = sleep(STAGGER), if waiting.peek().is_some() => {}
        }
    }
}
