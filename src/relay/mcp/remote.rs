//! Passes checked messages on to an MCP server that speaks Streamable HTTP.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::message::Message;
use super::view::{MAX_MESSAGE, View};
use crate::base::Result;
use crate::policy::grant::Url;
use crate::record::OperationOutcome;
use crate::relay::http::exchange::{Exchange, bare};
use crate::relay::http::pool::Pool;
use crate::relay::http::{self, headers};
use crate::relay::net::Reach;
use crate::relay::operation::Operation;
use crate::relay::receipts::Ending;
use crate::relay::redact::is_secret_name;
use crate::relay::secret::InjectedCredential;

pub struct HttpServer {
    url: Url,
    /// The path and the query, as the user wrote them.
    target: String,
    headers: HeaderMap,
    pub credential: Option<InjectedCredential>,
    pub pool: Pool,
}

impl HttpServer {
    /// No error quotes the URL or a header, since either may hold a secret.
    pub fn new(url: &str, named: BTreeMap<String, String>) -> Result<Self, String> {
        let uri: hyper::Uri = url.parse().map_err(|_| "its URL is malformed")?;
        let origin = format!(
            "{}://{}",
            uri.scheme_str().unwrap_or_default(),
            uri.authority().map_or("", |authority| authority.as_str())
        );
        let mut headers = HeaderMap::new();
        for (name, value) in named {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let (header, mut value) =
                header.ok_or_else(|| format!("its header {name} is malformed"))?;
            value.set_sensitive(is_secret_name(&name));
            headers.insert(header, value);
        }
        let target = uri.path_and_query().map_or("/", |target| target.as_str()).into();
        Ok(Self { url: origin.parse()?, target, headers, credential: None, pool: Pool::default() })
    }

    pub async fn forward(
        &self,
        exchange: &mut Exchange,
        operation: &Operation,
        message: Option<&Message>,
        view: View,
    ) -> Result<(), Ending> {
        if message.is_some_and(|message| message.line.is_empty()) {
            return exchange.respond(operation, bare(StatusCode::ACCEPTED)).await;
        }
        let names = exchange.head.headers.keys().map(HeaderName::as_str);
        let passed = Vec::from_iter(names.filter(|name| {
            name.starts_with("mcp-") || ["accept", "content-type", "last-event-id"].contains(name)
        }));
        let kept = headers::only(&exchange.head.headers, &passed);
        let mut outgoing = exchange.outgoing(
            operation,
            &self.url,
            "/",
            Reach::of(&self.url.endpoint.host, true, true),
            kept,
        )?;
        // Only what was checked is sent: no body beside a `GET`, and no path or query of the worker's.
        outgoing.body = http::RequestBody::Whole(
            message.map(|message| message.line.clone()).unwrap_or_default(),
        );
        outgoing.target.clone_from(&self.target);
        outgoing.add_headers(&self.headers);
        outgoing.ask_for_plain_reply();
        let pairs = self.target.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
        outgoing.secrets.extend(
            pairs
                .filter(|(name, _)| is_secret_name(name))
                .map(|(_, value)| value.as_bytes().into()),
        );
        if let Some(credential) = &self.credential {
            let secret = credential.current(&operation.relay.config).await?;
            outgoing.headers.insert(credential.header.clone(), secret.value);
            outgoing.secrets.push(secret.bare);
        }
        let mut reply = outgoing.send(operation, &self.pool).await?;
        if reply.response.status() == StatusCode::UNAUTHORIZED {
            if let Some(credential) = &self.credential {
                credential.reload(&operation.relay.config).await;
            }
            return Err(Ending::failed(
                "the server wants a login; an agent's OAuth login is not used, so give the server a token in a header",
            ));
        }
        let is_stream = reply
            .header(header::CONTENT_TYPE)
            .to_ascii_lowercase()
            .starts_with("text/event-stream");
        if is_stream && http::encoding::of(reply.response.headers()).is_empty() {
            reply.length = None;
            return exchange.pass(operation, &self.pool, reply, view.events()).await;
        }
        let (head, body) = reply.collect(&self.pool, MAX_MESSAGE).await?.into_parts();
        let body = match view.message(&body) {
            Ok(shown) => shown.into(),
            Err(_) if !head.status.is_success() => body,
            Err(_) if body.is_empty() || head.status == StatusCode::ACCEPTED => Bytes::new(),
            Err(why) => return Err(Ending::new(OperationOutcome::Unknown, why)),
        };
        exchange.respond(operation, Response::from_parts(head, body)).await
    }
}
