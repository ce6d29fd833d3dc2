//! `port` grants: one connection to a service of the host.

use super::Relay;
use super::door::Seat;
use super::mask::Mask;
use super::net::{Reach, Stream, pump};
use super::want::Want;
use crate::policy::grant::GrantKind;

/// The protocol is unknown, so all that a refused client gets is a reset.
pub async fn serve(relay: Relay, listen: u16, worker: Stream, _seat: Seat) {
    let Ok(operation) = relay.admit(Want::Port { listen }) else { return };
    let GrantKind::Port(grant) = &operation.held.spec.kind else { return };
    let work = async {
        let service = relay.dialer.direct(&grant.to, Reach::Any).await?;
        operation.begin();
        pump(worker, service, &operation.meter, Mask::default()).await
    };
    let ending = operation.run(work).await;
    operation.finish(ending);
}
