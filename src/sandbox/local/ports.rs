//! How loopback ports inside lead to the relay, and to `--publish`, on each kind of engine.

use std::io;
use std::net::SocketAddrV4;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::bridge::Bridge;
use super::init_client::InitClient;
use super::network::{self, NetworkNamespace};
use crate::base::{lock, runtime};
use crate::init::wire::InitRequest;
use crate::plan::RESOLVER;
use crate::plan::{Isolation, Plan};
use crate::relay::Bind;
use crate::relay::{self, Bridged, Echo, Listener};

/// Landlock's rules cannot grow, so this many ports are set aside for grants made in mid-run.
const SPARE_PORTS: usize = 8;
const RETRY: Duration = Duration::from_millis(100);

pub enum PortForwarder {
    /// Init makes sockets in the worker's network namespace, and the host uses them itself.
    Sockets {
        init_client: Arc<InitClient>,
        network: Option<NetworkNamespace>,
        /// The resolver's socket, until the relay takes it.
        resolver: Mutex<Option<OwnedFd>>,
    },
    /// Init carries each connection over pipes.
    Bridged(Arc<InitClient>, Echo),
    /// The worker is on the host's network, so ports are whatever is free there.
    Host { free: Mutex<Vec<TcpListener>>, uid: u32 },
}

impl PortForwarder {
    /// Picks the way for the plan's engine. `wanted` are the ports that the relay is about to ask
    /// for.
    pub async fn new(
        plan: &Plan,
        init_client: &Arc<InitClient>,
        wanted: &[u16],
        network: Option<NetworkNamespace>,
        resolver: Option<OwnedFd>,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(match plan.capabilities.isolation {
            Isolation::Namespaces => Self::Sockets {
                init_client: init_client.clone(),
                network,
                resolver: Mutex::new(resolver),
            },
            Isolation::OwnKernel => Self::Bridged(init_client.clone(), init_client.clone().echo()),
            Isolation::Shared => {
                let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
                let mut free = Vec::new();
                // A `port` grant gets its own number where that is free. The relay's fixed
                // numbers are not tried, as the next attempt would want the same.
                let own = relay::wanted_ports(&[]).into_iter().min().unwrap_or(u16::MAX);
                for port in wanted
                    .iter()
                    .map(|port| if *port < own { *port } else { 0 })
                    .chain([0; SPARE_PORTS])
                {
                    free.push(match bind(port).await {
                        Ok(listener) => listener,
                        Err(_) => bind(0).await?,
                    });
                }
                Self::Host { free: Mutex::new(free), uid: plan.user.uid }
            }
        }))
    }

    /// The ports of the host that the worker must be let through to.
    pub fn host_ports(&self) -> Vec<u16> {
        let Self::Host { free, .. } = self else { return Vec::new() };
        let free = lock(free);
        free.iter().filter_map(|listener| Some(listener.local_addr().ok()?.port())).collect()
    }

    /// Listens inside. The error is `Unsupported` for what this kind of engine cannot do.
    pub async fn open(&self, bind: Bind) -> io::Result<(u16, Listener)> {
        let (arrive, arrivals) = mpsc::channel(1);
        let address = match bind {
            Bind::Port(port) => SocketAddrV4::new(Ipv4Addr::LOCALHOST, port),
            Bind::Address(address) => address,
            Bind::Network { first, .. } => SocketAddrV4::new(first, 0),
            Bind::Resolver => RESOLVER,
        };
        let mut port = address.port();
        match (self, bind) {
            (Self::Sockets { init_client, .. }, Bind::Port(_) | Bind::Address(_)) => {
                let socket = init_client.socket(address.into()).await?;
                socket.set_reuseaddr(true)?;
                socket.bind(address.into())?;
                return Ok((port, Listener::Tcp(socket.listen(1024)?.into_std()?)));
            }
            (Self::Sockets { network: Some(network), .. }, Bind::Network { first, prefix }) => {
                let listener = network.divert(first, prefix).await;
                let listener =
                    listener.map_err(|error| io::Error::new(io::ErrorKind::Unsupported, error))?;
                listener.set_nonblocking(true)?;
                return Ok((port, Listener::Tcp(listener)));
            }
            (Self::Sockets { resolver, .. }, Bind::Resolver) => {
                let socket = std::net::UdpSocket::from(
                    lock(resolver).take().ok_or(io::ErrorKind::Unsupported)?,
                );
                socket.set_nonblocking(true)?;
                tokio::spawn(network::carry_queries(socket.try_into()?, arrive));
            }
            (
                Self::Bridged(init_client, echo),
                Bind::Port(_) | Bind::Address(_) | Bind::Resolver,
            ) => {
                // Init obeys in order, so the port listens before any later process starts.
                let first = init_client.bridge(InitRequest::Accept { address }, echo).await?;
                tokio::spawn(keep_offering(
                    init_client.clone(),
                    echo.clone(),
                    address,
                    first,
                    arrive,
                ));
                // It must also listen before a reply that leads there goes out by another pipe.
                if let Bind::Address(_) = bind {
                    echo.returns().await;
                }
            }
            (Self::Host { free, uid }, Bind::Port(_)) => {
                let mut free = lock(free);
                let listener = (!free.is_empty()).then(|| free.remove(0));
                let listener = listener
                    .ok_or_else(|| io::Error::other("this engine's spare ports are used up"))?;
                port = listener.local_addr()?.port();
                tokio::spawn(admit_only(*uid, listener, arrive));
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok((port, Listener::Bridged(arrivals)))
    }

    /// Waits until every close so far has been passed on.
    pub async fn catch_up(&self) {
        if let Self::Bridged(_, echo) = self {
            echo.returns().await;
        }
    }

    /// Connects to a server of the worker's.
    pub async fn dial(&self, address: SocketAddrV4) -> io::Result<Box<dyn Bridged>> {
        let init_client = match self {
            Self::Sockets { init_client, .. } => init_client,
            Self::Bridged(init_client, echo) => {
                return init_client
                    .bridge(InitRequest::Dial { address }, echo)
                    .await?
                    .joined()
                    .await;
            }
            Self::Host { .. } => return Err(io::ErrorKind::Unsupported.into()),
        };
        let connect = async |address| init_client.socket(address).await?.connect(address).await;
        // A server told to listen on `localhost` may have taken either family.
        let server = match connect(address.into()).await {
            Err(_) if *address.ip() == Ipv4Addr::LOCALHOST => {
                connect((Ipv6Addr::LOCALHOST, address.port()).into()).await?
            }
            connected => connected?,
        };
        server.set_nodelay(true)?;
        Ok(Box::new(server))
    }
}

async fn keep_offering(
    init_client: Arc<InitClient>,
    echo: Echo,
    address: SocketAddrV4,
    first: Bridge,
    arrive: mpsc::Sender<Box<dyn Bridged>>,
) {
    let mut offer = Ok(first);
    while !arrive.is_closed() && init_client.is_open() {
        match async { offer?.joined().await }.await {
            Ok(connection) => drop(arrive.send(connection).await),
            Err(_) => tokio::time::sleep(RETRY).await,
        }
        offer = init_client.bridge(InitRequest::Accept { address }, &echo).await;
    }
}

/// Accepts only the connections of `uid`, since every user of the host can reach its loopback.
async fn admit_only(uid: u32, listener: TcpListener, arrive: mpsc::Sender<Box<dyn Bridged>>) {
    while !arrive.is_closed() {
        let (socket, _) = runtime::accept(|| listener.accept()).await;
        if owner_of_peer(&socket) == Some(uid) {
            let _ = socket.set_nodelay(true);
            let _ = arrive.send(Box::new(socket)).await;
        }
    }
}

fn owner_of_peer(socket: &TcpStream) -> Option<u32> {
    let (ours, theirs) = (socket.local_addr().ok()?, socket.peer_addr().ok()?);
    let same = |listed: SocketAddr, end: SocketAddr| {
        listed.port() == end.port() && listed.ip().to_canonical() == end.ip()
    };
    // The table is read in pieces, and can miss a row when it changes between two of them.
    let tables = std::iter::repeat_n([procfs::net::tcp, procfs::net::tcp6], 3).flatten();
    let mut rows = tables.flat_map(|table| table().unwrap_or_default());
    // A socket that has been closed is listed as root's, with no inode.
    rows.find(|row| {
        row.inode != 0 && same(row.local_address, theirs) && same(row.remote_address, ours)
    })
    .map(|row| row.uid)
}
