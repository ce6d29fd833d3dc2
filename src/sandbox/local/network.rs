//! Sets up a sandbox's network namespace, which nothing inside has the capability to do.
//!
//! A launcher on the host enters that namespace for a moment, takes the steps, and passes back the
//! socket that it made there.

use std::fs::File;
use std::net::Ipv6Addr;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UdpSocket;
use tokio::sync::{Semaphore, mpsc};

use super::netlink;
use crate::base::{Error, Result, ResultExt};
use crate::engine::launcher::Launcher;
use crate::init::wire::Step;
use crate::plan::RESOLVER;
use crate::relay::Bridged;

/// The port of a listener for diverted connections, just below the relay's own.
const DIVERTED_PORT: u16 = 61079;
const MAX_QUERIES: usize = 64;
const MAX_DATAGRAM: usize = 1232;

#[derive(Clone)]
pub struct NetworkNamespace {
    pub file: Arc<File>,
    /// The static init, which is the launcher.
    pub init: PathBuf,
}

impl NetworkNamespace {
    /// Binds the resolver's socket, and lets the worker bind any port. Returns that socket if it was
    /// made, and the first failure.
    pub async fn set_up(&self, launcher: Result<Launcher>) -> (Option<OwnedFd>, Result<()>) {
        let steps = vec![
            Step::BindDatagrams { address: RESOLVER },
            // With AI_ADDRCONFIG, glibc looks up no IPv4 address while 127.0.0.1 is the only one.
            netlink::add_address((*RESOLVER.ip()).into()),
            // With that one alone it would leave out `::1`, on which a server for `localhost` may listen.
            netlink::add_address(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).into()),
            Step::File {
                path: "/proc/sys/net/ipv4/ip_unprivileged_port_start".into(),
                bytes: b"0".into(),
            },
        ];
        self.run(launcher, steps).await
    }

    /// Listens for connections to any port of a network. It binds none of those ports, so the worker's
    /// own servers still can.
    pub async fn divert(&self, first: Ipv4Addr, prefix: u8) -> Result<TcpListener> {
        let address = SocketAddrV4::new(first, DIVERTED_PORT);
        // The rule comes first, so that a kernel which lacks it is left without the route too.
        let mut steps = vec![netlink::divert(address, prefix)];
        steps.extend((!first.is_loopback()).then(|| netlink::add_local_route(first, prefix)));
        steps.push(Step::BindTransparent { address });
        let (socket, ran) = self.run(Launcher::spawn(&self.init, None, None), steps).await;
        ran.and(socket.map(Into::into).ok_or_else(|| Error::new("the launcher made no socket")))
    }

    async fn run(
        &self,
        launcher: Result<Launcher>,
        mut steps: Vec<Step>,
    ) -> (Option<OwnedFd>, Result<()>) {
        let (mut launcher, namespace) = match launcher {
            Ok(launcher) => (launcher, self.file.clone()),
            Err(error) => return (None, Err(error)),
        };
        steps.insert(0, Step::JoinNetwork);
        // A task of its own, so that the launcher is reaped even if the caller gives up.
        let run = tokio::spawn(async move {
            launcher.send_with(steps, &[namespace.as_fd()]).await;
            let mut socket = None;
            let ran = loop {
                match launcher.next().await {
                    Ok(Some((_, mut frame))) => socket = frame.fds.pop(),
                    ended => break ended.map(drop),
                }
            };
            let _ = launcher.handle.ended().await;
            launcher.reap();
            (socket, ran)
        });
        run.await
            .context("cannot set up the network inside")
            .unwrap_or_else(|error| (None, Err(error)))
    }
}

/// Turns each datagram on the resolver's socket into a connection that holds it as DNS over TCP does.
/// So queries reach the relay as any other connection does, from another host too.
pub async fn carry_queries(socket: UdpSocket, arrive: mpsc::Sender<Box<dyn Bridged>>) {
    let (socket, room) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_QUERIES)));
    while let Ok(place) = room.clone().acquire_owned().await {
        let mut query = Vec::with_capacity(MAX_DATAGRAM);
        let client = tokio::select! {
            Ok((_, client)) = socket.recv_buf_from(&mut query) => client,
            () = arrive.closed() => return,
        };
        let (mut ours, theirs) = tokio::io::duplex(2 * MAX_DATAGRAM);
        let _ = arrive.send(Box::new(theirs)).await;
        let socket = socket.clone();
        tokio::spawn(async move {
            let _place = place;
            ours.write_u16(query.len() as u16).await?;
            ours.write_all(&query).await?;
            let mut reply = vec![0; ours.read_u16().await?.into()];
            ours.read_exact(&mut reply).await?;
            socket.send_to(&reply, client).await
        });
    }
}

impl Bridged for DuplexStream {
    fn abort(&mut self) {}
}
