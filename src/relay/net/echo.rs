//! A round trip to whoever carries a worker's connections.
//!
//! A carried connection reports a close later than a socket does. After a round trip, the relay has
//! heard of every close that came before it.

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

    /// False if the carrier is gone.
    pub async fn returns(&self) -> bool {
        let (answer, answered) = oneshot::channel();
        self.0.send(answer).is_ok() && answered.await.is_ok()
    }
}

impl Callers {
    /// Ends when a round trip fails, or with the last [`Echo`].
    pub async fn serve(mut self, mut round_trip: impl AsyncFnMut() -> bool) {
        let mut waiting = Vec::new();
        while self.0.recv_many(&mut waiting, usize::MAX).await > 0 && round_trip().await {
            for answer in waiting.drain(..) {
                let _ = answer.send(());
            }
        }
    }
}
