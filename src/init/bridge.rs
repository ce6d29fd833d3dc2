//! Joins loopback connections to pipes from the host, where a socket cannot be handed out.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use crate::pump::{Flow, Pump};
use crate::sys::{self, event::Poll};

/// Loopback answers at once, unless the server's backlog is full.
const DIAL_TIMEOUT: Duration = Duration::from_millis(250);

/// Bytes from the host, bytes to it, and a byte that asks for a reset.
pub type Pipes = [OwnedFd; 3];

#[derive(Default)]
pub struct Bridges {
    /// Each listener, with the pipes for its next connection.
    listeners: HashMap<SocketAddrV4, (TcpListener, Option<Pipes>)>,
    open: Vec<Bridge>,
}

struct Bridge {
    socket: TcpStream,
    inward: Option<Pump>,
    outward: Option<Pump>,
    reset: Option<File>,
}

impl Bridges {
    /// Hands the next connection to `address` to `pipes`. On failure they close, which tells the host.
    pub fn accept_on(&mut self, address: SocketAddrV4, pipes: Pipes) -> io::Result<()> {
        let listener = match self.listeners.remove(&address) {
            Some((listener, _)) => listener,
            None => TcpListener::bind(address)?,
        };
        listener.set_nonblocking(true)?;
        self.listeners.insert(address, (listener, Some(pipes)));
        Ok(())
    }

    pub fn dial(&mut self, address: SocketAddrV4, pipes: Pipes) -> io::Result<()> {
        let dial = |address: SocketAddr| TcpStream::connect_timeout(&address, DIAL_TIMEOUT);
        let socket = match dial(address.into()) {
            Err(_) if *address.ip() == Ipv4Addr::LOCALHOST => {
                dial((Ipv6Addr::LOCALHOST, address.port()).into())
            }
            dialled => dialled,
        };
        self.open.push(Bridge::new(socket?, pipes)?);
        Ok(())
    }

    pub fn watch(&self, poll: &mut Poll) {
        for (listener, _) in self.listeners.values().filter(|(_, next)| next.is_some()) {
            poll.read(listener.as_fd());
        }
        for bridge in &self.open {
            bridge.inward.iter().chain(&bridge.outward).for_each(|pump| pump.watch(poll));
            if let Some(reset) = &bridge.reset {
                poll.read(reset.as_fd());
            }
        }
    }

    pub fn pump(&mut self) {
        for (listener, next) in self.listeners.values_mut().filter(|(_, next)| next.is_some()) {
            if let Ok((socket, _)) = listener.accept() {
                self.open.extend(next.take().and_then(|pipes| Bridge::new(socket, pipes).ok()));
            }
        }
        self.open.retain_mut(Bridge::pump);
    }
}

impl Bridge {
    fn new(socket: TcpStream, [from_host, to_host, reset]: Pipes) -> io::Result<Self> {
        let mut to_host = File::from(to_host);
        // The first byte says that there is a connection.
        to_host.write_all(&[0])?;
        socket.set_nodelay(true)?;
        sys::event::never_block(reset.as_fd())?;
        Ok(Self {
            inward: Some(Pump::new(from_host, socket.try_clone()?.into())?),
            outward: Some(Pump::new(socket.try_clone()?.into(), to_host.into())?),
            reset: Some(reset.into()),
            socket,
        })
    }

    /// Moves pending bytes, and returns whether the connection is still open.
    fn pump(&mut self) -> bool {
        let ended =
            |pump: &mut Option<Pump>| pump.take_if(|pump| pump.step() == Flow::Closed).is_some();
        let inward_ended = ended(&mut self.inward);
        ended(&mut self.outward);
        // The host asks for a reset before it closes, so it is looked for after the close is seen.
        match self.reset.as_mut().map(|reset| reset.read(&mut [0])) {
            Some(Ok(1)) => {
                sys::socket::reset_on_close(self.socket.as_fd());
                return false;
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.reset = None,
        }
        if inward_ended {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        self.inward.is_some() || (self.outward.is_some() && self.reset.is_some())
    }
}
