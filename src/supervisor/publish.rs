//! Showing a port of the worker's loopback on the host's.

use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::shared::Session;
use crate::base::{ErrorKind, Result, runtime};

const MAX_CONNECTIONS: usize = 128;

pub async fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        ErrorKind::Conflict
            .error(format!("cannot publish port {port}"))
            .because(cause)
            .remedy("free that port on the host, or have the worker listen on another")
    })
}

pub async fn serve(listener: TcpListener, port: u16, session: Arc<Session>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let ((client, _), session) = (runtime::accept(|| listener.accept()).await, session.clone());
        tokio::spawn(async move { drop((join(client, port, &session).await, place)) });
    }
}

async fn join(mut client: TcpStream, port: u16, session: &Session) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut session.sandbox.dial(port).await?)
        .await
        .map(drop)
}
