//! Serves grants at their real URLs. For `https`, the relay ends the worker's TLS itself.
//!
//! Such a connection leads nowhere by itself. Each request on it is decided, and sent anew.

use std::sync::Arc;
use std::time::Duration;

use hyper::header;

use super::access::Unroutable;
use super::active::ActiveGrant;
use super::authority::Denial;
use super::http::exchange::Exchange;
use super::listeners::ConnectionPermit;
use super::net::{HandshakeError, Stream};
use super::receipts::Ending;
use super::shared::Relay;
use super::{http, kinds};
use crate::policy::grant::{Endpoint, Url};
use crate::record::{GrantState, Refusal};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Every origin that the relay can serve, with its grant in whatever state.
pub fn origins(relay: &Relay) -> Vec<(Url, Arc<ActiveGrant>)> {
    let state = relay.state();
    let all = state.active.iter().flat_map(|active| {
        active.resources.origins().into_iter().map(|origin| (origin, active.clone()))
    });
    all.filter(|(origin, _)| !origin.tls || relay.config.certifier.is_some()).collect()
}

/// The origin at `to`, unless a tunnel leads there, which stays opaque.
pub fn origin_at(relay: &Relay, to: &Endpoint, has_tunnel: bool) -> Option<Url> {
    let is_served = |(origin, active): &(Url, Arc<ActiveGrant>)| {
        origin.endpoint == *to
            && (!has_tunnel
                || (!active.is_cancelled() && active.resources.overrides_tunnels(origin)))
    };
    origins(relay).into_iter().rfind(is_served).map(|(origin, _)| origin)
}

/// Lets each active grant look for further origins.
pub async fn discover(relay: &Relay) {
    let active: Vec<_> = {
        let state = relay.state();
        let grants = state.active.iter().zip(&state.ledger.grants);
        grants
            .filter(|(_, grant)| grant.state(relay.now()) == GrantState::Active)
            .map(|(active, _)| active.clone())
            .collect()
    };
    for grant in active {
        kinds::of(&grant.spec).discover(relay, &grant).await;
    }
}

/// Serves one connection that the worker made to `origin`.
pub async fn serve(relay: Relay, origin: Url, mut worker: Stream, permit: ConnectionPermit) {
    if let Some(certifier) = relay.config.certifier.as_ref().filter(|_| origin.tls) {
        let accepted = tokio::time::timeout(
            HANDSHAKE_TIMEOUT,
            certifier.accept(worker, &origin.endpoint.host),
        )
        .await;
        let refuse =
            |why: String| drop(refuse(&relay, format!("CONNECT {}", origin.endpoint), why));
        worker = match accepted {
            Ok(Ok(secured)) => secured,
            Ok(Err(HandshakeError::OtherName(name))) => {
                return refuse(format!("its TLS handshake is for another name, {name}"));
            }
            Ok(Err(HandshakeError::Failed(error)))
                if error.kind() == std::io::ErrorKind::InvalidData =>
            {
                return refuse(format!(
                    "its TLS handshake failed ({error}); the client has to trust $SSL_CERT_FILE"
                ));
            }
            _ => return,
        };
    }
    http::serve(relay, worker, permit, move |exchange| handle(origin.clone(), exchange)).await;
}

/// Gives one request to the kind of grant that fits it best.
pub async fn handle(origin: Url, mut exchange: Exchange) {
    let grants = origins(&exchange.relay).into_iter().filter(|(known, _)| *known == origin);
    let best = grants
        .map(|(_, grant)| grant)
        .max_by_key(|grant| kinds::of(&grant.spec).affinity(&exchange));
    if let Some(grant) = best.filter(|_| names_only(&exchange, &origin.endpoint)) {
        return kinds::of(&grant.spec).serve_at(origin, exchange).await;
    }
    let description = format!("{} {origin}{}", exchange.head.method, exchange.head.uri.path());
    let (request, ending) = refuse(
        &exchange.relay,
        description,
        "it names another host than its connection is for".into(),
    );
    exchange.report(&request, &ending).await;
}

/// Whether the request's target and each `Host` header name `to`.
fn names_only(exchange: &Exchange, to: &Endpoint) -> bool {
    let headers = exchange
        .head
        .headers
        .get_all(header::HOST)
        .into_iter()
        .map(|value| value.to_str().unwrap_or_default());
    let mut named =
        headers.chain(exchange.head.uri.authority().map(|authority| authority.as_str()));
    named.all(|name| Endpoint::parse(name, Some(to.port)).as_ref() == Ok(to))
}

fn refuse(relay: &Relay, description: String, reason: String) -> (Unroutable, Ending) {
    let request = Unroutable { kind: "http", description };
    let ending =
        relay.refuse(&request, Denial { refusal: Refusal::GrantOpMismatch, grant: None, reason });
    (request, ending)
}
