//! Showing a port of the worker's loopback on the host's.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::line::Line;
use crate::error::{Error, Result};

const MOST_CONNECTIONS: usize = 128;

pub async fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        Error::new(format!("cannot publish port {port}"))
            .because(cause)
            .remedy("free that port on the host, or have the worker listen on another")
    })
}

pub async fn serve(listener: TcpListener, port: u16, line: Arc<Line>) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((visitor, _)) => {
                let line = line.clone();
                tokio::spawn(async move { drop((join(visitor, port, &line).await, place)) });
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn join(mut visitor: TcpStream, port: u16, line: &Line) -> std::io::Result<()> {
    // A server told to listen on `localhost` may have taken either family.
    let mut server = match line.connect((Ipv4Addr::LOCALHOST, port).into()).await {
        Ok(server) => server,
        Err(_) => line.connect((Ipv6Addr::LOCALHOST, port).into()).await?,
    };
    visitor.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut visitor, &mut server).await.map(drop)
}
