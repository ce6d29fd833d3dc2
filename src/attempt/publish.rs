//! Showing a port of the worker's loopback on the host's.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::session::Session;
use crate::error::{Error, Result};

const MOST_CONNECTIONS: usize = 128;

pub async fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        Error::new(format!("cannot publish port {port}"))
            .because(cause)
            .remedy("free that port on the host, or have the worker listen on another")
    })
}

pub async fn serve(listener: TcpListener, port: u16, session: Arc<Session>) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((visitor, _)) => {
                let session = session.clone();
                tokio::spawn(async move { drop((join(visitor, port, &session).await, place)) });
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn join(mut visitor: TcpStream, port: u16, session: &Session) -> std::io::Result<()> {
    visitor.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut visitor, &mut session.dial(port).await?).await.map(drop)
}
