//! Showing a port of the worker's loopback on the host's.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::net::SocketAddrV4;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::events::EventSender;
use crate::base::{ErrorKind, Result, runtime};
use crate::policy::Publish;
use crate::record::evidence::Published;
use crate::record::{Evidence, Lifecycle};
use crate::sandbox::Sandbox;
use crate::store::AttemptDir;

const MAX_CONNECTIONS: usize = 128;

const MAX_PORTS: usize = 1024;

/// A port that is bound on the host, and not yet served.
pub type Bound = (Published, TcpListener);
/// Asks a running supervisor to serve more ports, and to answer once its record has them.
pub type PublishRequest = (Vec<Bound>, oneshot::Sender<Result<()>>);

/// Binds all of `ports`, or none.
pub async fn bind(ports: &[Publish]) -> Result<Vec<Bound>> {
    let mut bound = Vec::new();
    for &Publish { host, inside } in ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host)).await;
        let with_port = |listener: TcpListener| {
            Ok((Published { port: listener.local_addr()?.port(), inside }, listener))
        };
        bound.push(listener.and_then(with_port).map_err(|cause| {
            ErrorKind::Conflict.error(format!("cannot publish port {host}")).because(cause).remedy(
                format!("free that port on the host, or have one picked with --publish 0:{inside}"),
            )
        })?);
    }
    Ok(bound)
}

/// Serves an attempt's published ports, until it is dropped.
pub struct Publisher {
    pub sandbox: Arc<dyn Sandbox>,
    pub events: EventSender,
    pub tasks: JoinSet<()>,
}

impl Publisher {
    pub fn add(&mut self, bound: Vec<Bound>) {
        for (Published { port, inside }, listener) in bound {
            self.tasks.spawn(serve(listener, inside, self.sandbox.clone()));
            self.events.lifecycle(Lifecycle::Published { port, inside });
        }
    }

    /// Adds the ports that `requests` bring, each once it is in the attempt's record.
    pub async fn follow(
        &mut self,
        requests: &mut mpsc::Receiver<PublishRequest>,
        attempt: &AttemptDir,
        evidence: &mut Evidence,
    ) -> Infallible {
        while let Some((bound, answer)) = requests.recv().await {
            let before = evidence.published.len();
            evidence.published.extend(bound.iter().map(|(port, _)| *port));
            let recorded = match evidence.published.len() > MAX_PORTS {
                true => Err(ErrorKind::LimitExceeded
                    .error(format!("an attempt publishes at most {MAX_PORTS} ports"))),
                false => attempt.write_draft(evidence),
            };
            match recorded {
                Ok(()) => self.add(bound),
                Err(_) => evidence.published.truncate(before),
            }
            let _ = answer.send(recorded);
        }
        std::future::pending().await
    }
}

async fn serve(listener: TcpListener, port: u16, sandbox: Arc<dyn Sandbox>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let ((client, _), sandbox) = (runtime::accept(|| listener.accept()).await, sandbox.clone());
        tokio::spawn(async move { drop((join(client, port, &*sandbox).await, place)) });
    }
}

async fn join(mut client: TcpStream, port: u16, sandbox: &dyn Sandbox) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    tokio::io::copy_bidirectional(
        &mut client,
        &mut sandbox.dial(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).await?,
    )
    .await
    .map(drop)
}
