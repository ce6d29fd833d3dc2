//! `port` grants: one connection to a service of the host.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::tunnel;
use crate::base::BoxFuture;
use crate::policy::grant::{GrantKind, PortGrant};
use crate::relay::access::AccessRequest;
use crate::relay::active::ActiveGrant;
use crate::relay::authority::RuleMatch;
use crate::relay::listeners::{ConnectionPermit, PortKey};
use crate::relay::net::{Reach, Stream};
use crate::relay::protocol::{Handler, Protocol};
use crate::relay::shared::Relay;

impl Protocol for PortGrant {
    fn listener(&self, _: &str) -> Option<(PortKey, Handler)> {
        Some((
            PortKey::Fixed(self.listen),
            handler(SocketAddrV4::new(Ipv4Addr::LOCALHOST, self.listen)),
        ))
    }

    fn usage(&self, _: &str, port: u16) -> String {
        format!("connect to 127.0.0.1:{port}")
    }
}

struct PortRequest {
    listen: u16,
}

impl AccessRequest for PortRequest {
    fn kind(&self) -> &'static str {
        "port"
    }

    fn describe(&self) -> String {
        format!("connect to port {}", self.listen)
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match &grant.spec.kind {
            GrantKind::Port(port) if port.listen == self.listen => RuleMatch::Matches { reach: 0 },
            _ => RuleMatch::Unrelated,
        }
    }
}

/// Serves a loopback address inside. It leads where a `port` grant says, or else to the same address
/// of the host, if another grant spells that out.
pub fn handler(at: SocketAddrV4) -> Handler {
    Box::new(move |relay, stream, permit| {
        let has_port_grant = *at.ip() == Ipv4Addr::LOCALHOST
            && relay.state().decide(&PortRequest { listen: at.port() }, relay.now()).is_ok();
        match tunnel::spelled_out_loopback(&relay, at).filter(|_| !has_port_grant) {
            Some(to) => Box::pin(tunnel::connect(relay, to, stream, permit)) as BoxFuture<()>,
            None if *at.ip() == Ipv4Addr::LOCALHOST => {
                Box::pin(serve(relay, at.port(), stream, permit))
            }
            None => Box::pin(async {}),
        }
    })
}

/// Serves one connection. The protocol is unknown, so a refused client only gets a reset.
async fn serve(relay: Relay, listen: u16, worker: Stream, _permit: ConnectionPermit) {
    let Ok(operation) = relay.admit(&PortRequest { listen }) else { return };
    let GrantKind::Port(grant) = &operation.active.spec.kind else { return };
    let work = async {
        let service = relay.dialer.direct(&grant.to, Reach::Any).await?;
        operation.begin();
        operation.pump(worker, service, (), ()).await
    };
    let ending = operation.run(work).await;
    operation.finish(ending);
}
