//! A round trip to the process that carries a worker's connections: init, or a remote server.
//!
//! A carried connection reports a close later than a socket does. After a round trip, the relay has
//! seen every close that came before it.

use tokio::sync::{mpsc, oneshot};

#[derive(Clone)]
pub struct Echo(mpsc::UnboundedSender<oneshot::Sender<()>>);

/// Those who wait for the next round trip, which they share.
pub struct Callers(mpsc::UnboundedReceiver<oneshot::Sender<()>>);

impl Echo {
    pub fn new() -> (Self, Callers) {
        let (call, callers) = mpsc::unbounded_channel();
        (Self(call), Callers(callers))
    }

    /// Makes a round trip. False if the carrier is gone.
    pub async fn returns(&self) -> bool {
        let (answer, answered) = oneshot::channel();
        self.0.send(answer).is_ok() && answered.await.is_ok()
    }
}

impl Callers {
    /// Serves the waiting callers, until a round trip fails or the last [`Echo`] is dropped.
    pub async fn serve(mut self, mut round_trip: impl AsyncFnMut() -> bool) {
        let mut waiting = Vec::new();
        while self.0.recv_many(&mut waiting, usize::MAX).await > 0 && round_trip().await {
            for answer in waiting.drain(..) {
                let _ = answer.send(());
            }
        }
    }
}
