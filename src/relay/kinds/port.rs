//! `port` grants: one connection to a service of the host.

use crate::base::BoxFuture;
use crate::policy::grant::{GrantKind, PortGrant};
use crate::relay::access::AccessRequest;
use crate::relay::active::ActiveGrant;
use crate::relay::authority::RuleMatch;
use crate::relay::listeners::{ConnectionPermit, PortKey};
use crate::relay::net::{Reach, Stream};
use crate::relay::protocol::{Handler, Protocol};
use crate::relay::redact::Redactor;
use crate::relay::shared::Relay;

impl Protocol for PortGrant {
    fn listener(&self, _: &str) -> Option<(PortKey, Handler)> {
        let listen = self.listen;
        let serve = move |relay, stream, permit| {
            Box::pin(serve(relay, listen, stream, permit)) as BoxFuture<()>
        };
        Some((PortKey::Fixed(listen), Box::new(serve)))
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

/// Serves one connection. The protocol is unknown, so a refused client only gets a reset.
async fn serve(relay: Relay, listen: u16, worker: Stream, _permit: ConnectionPermit) {
    let Ok(operation) = relay.admit(&PortRequest { listen }) else { return };
    let GrantKind::Port(grant) = &operation.active.spec.kind else { return };
    let work = async {
        let service = relay.dialer.direct(&grant.to, Reach::Any).await?;
        operation.begin();
        operation.pump(worker, service, Redactor::default()).await
    };
    let ending = operation.run(work).await;
    operation.finish(ending);
}
