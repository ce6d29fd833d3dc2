//! Answers the worker's DNS queries from the grants alone. None is passed on, since a query can carry
//! data out.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::access::AccessRequest;
use super::active::ActiveGrant;
use super::authority::{Denial, RuleMatch};
use super::listeners::ConnectionPermit;
use super::net::{Stream, is_localhost};
use super::shared::Relay;
use super::{direct, inspect};
use crate::base::text::shell_word;
use crate::policy::grant::{GrantKind, Host};
use crate::record::Refusal;

/// In seconds. It is short, so that a client soon notices a grant that has changed.
const TTL: u32 = 5;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves one connection, on which each message follows its length.
pub async fn serve(relay: Relay, mut worker: Stream, _permit: ConnectionPermit) {
    while let Ok(Ok(query)) = timeout(IDLE_TIMEOUT, read_message(&mut worker)).await {
        let Some(reply) = respond(&relay, &query).await else { return };
        let framed = [&(reply.len() as u16).to_be_bytes(), &reply[..]].concat();
        if !timeout(IDLE_TIMEOUT, worker.write_all(&framed)).await.is_ok_and(|sent| sent.is_ok()) {
            return;
        }
    }
    worker.end_orderly();
}

async fn read_message(worker: &mut Stream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; worker.read_u16().await?.into()];
    worker.read_exact(&mut message).await.map(|_| message)
}

/// `None` for what is no query.
async fn respond(relay: &Relay, bytes: &[u8]) -> Option<Vec<u8>> {
    let request = Message::from_vec(bytes)
        .ok()
        .filter(|message| message.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata.recursion_desired = request.metadata.recursion_desired;
    (reply.metadata.recursion_available, reply.metadata.authoritative) = (true, true);
    match (&request.queries[..], request.metadata.op_code) {
        ([query], OpCode::Query) => {
            reply.add_query(query.clone());
            match look_up(relay, query).await {
                Ok(address) => {
                    let record = |address: Ipv4Addr| {
                        Record::from_rdata(query.name.clone(), TTL, RData::A(address.into()))
                    };
                    reply.add_answers(address.map(record));
                }
                Err(code) => reply.metadata.response_code = code,
            }
        }
        _ => reply.metadata.response_code = ResponseCode::NotImp,
    }
    reply.to_vec().ok()
}

/// The address for `query`, or `None` if the name exists and has no record of that type.
async fn look_up(relay: &Relay, query: &Query) -> Result<Option<Ipv4Addr>, ResponseCode> {
    let Ok(host @ Host::Name(_)) = query.name.to_ascii().parse() else {
        return Err(ResponseCode::NXDomain);
    };
    let wants_address = query.query_type == RecordType::A;
    if is_localhost(&host) {
        return Ok(wants_address.then_some(Ipv4Addr::LOCALHOST));
    }
    let lookup = Lookup(&host);
    if relay.state().decide(&lookup, relay.now()).is_err() {
        inspect::discover(relay).await;
    }
    // A name that is inspected resolves under an ended grant too, so that the worker is told why.
    let is_inspected =
        inspect::origins(relay).iter().any(|(origin, _)| origin.endpoint.host == host);
    let decided = relay.state().decide(&lookup, relay.now());
    match decided {
        // Under `--ask` every name resolves, and the question comes with the port.
        Err(denial) if relay.config.ask.is_none() && !is_inspected => {
            // Clients ask for several types at once, and one receipt is enough.
            if wants_address {
                relay.refuse(&lookup, denial);
            }
            Err(ResponseCode::NXDomain)
        }
        _ if !wants_address => Ok(None),
        _ => direct::address_for(relay, &host).await.map(Some).map_err(|error| {
            let denial =
                Denial { refusal: Refusal::GrantOpMismatch, grant: None, reason: error.one_line() };
            relay.refuse(&lookup, denial);
            ResponseCode::ServFail
        }),
    }
}

/// A query for a host's address. One that is answered has no effect outside, and gets no receipt.
struct Lookup<'a>(&'a Host);

impl AccessRequest for Lookup<'_> {
    fn kind(&self) -> &'static str {
        "tunnel"
    }

    fn describe(&self) -> String {
        format!("look up {}", self.0)
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        match &grant.spec.kind {
            GrantKind::Tunnel(tunnel)
                if tunnel.hosts.iter().any(|rule| rule.covers_host(self.0)) =>
            {
                RuleMatch::Matches { reach: 0 }
            }
            _ => RuleMatch::Unrelated,
        }
    }

    fn flag(&self) -> Option<String> {
        Some(format!("--allow {}", shell_word(self.0.to_string())))
    }
}
