//! Reads one message of an MCP client. The body alone decides, and headers have to agree with it.

use base64::Engine;
use bytes::Bytes;
use hyper::HeaderMap;
use rmcp::model::{ClientNotification, ClientRequest, Reference};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::json;

/// What a message needs of a grant.
#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    Nothing,
    Tool(String),
    Resources,
    Prompts,
}

pub struct Message {
    /// Empty for a response to a request of the server's.
    pub method: String,
    /// Present if the client awaits a response.
    pub id: Option<Value>,
    pub need: Need,
    /// The tool, prompt or resource that it uses.
    pub subject: Option<String>,
    pub progress_token: Option<Value>,
    /// What to send to the server. It is on one line, and empty if nothing is to be sent.
    pub line: Bytes,
}

impl Message {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let object = json::unambiguous_object(body)?;
        let is_request = object.contains_key("method");
        let known: &[&str] = if is_request {
            &["jsonrpc", "id", "method", "params"]
        } else {
            &["jsonrpc", "id", "result", "error"]
        };
        if let Some(key) = object.keys().find(|key| !known.contains(&key.as_str())) {
            return Err(format!("such a JSON-RPC message has no `{key}`"));
        }
        let mut value = Value::Object(object);
        value["params"]
            .as_object()
            .map(|params| json::refuse_lookalikes(params.keys()))
            .transpose()?;
        let id = value.get("id").filter(|_| is_request).cloned();
        let unknown = || {
            format!("the method {} is not known, or its parameters are malformed", value["method"])
        };
        let (need, subject) = match (is_request, &id) {
            (false, _) => (Need::Nothing, None),
            (true, None) => match ClientNotification::deserialize(&value) {
                Ok(ClientNotification::CustomNotification(_)) | Err(_) => return Err(unknown()),
                Ok(_) => (Need::Nothing, None),
            },
            (true, Some(_)) => {
                ClientRequest::deserialize(&value).ok().and_then(need).ok_or_else(unknown)?
            }
        };
        let (method, progress_token) = (
            value["method"].as_str().unwrap_or_default().to_owned(),
            value.pointer("/params/_meta/progressToken").cloned(),
        );
        let line = match withhold_roots(&mut value)? {
            _ if method == "notifications/roots/list_changed" => Bytes::new(),
            true => value.to_string().into(),
            // The bytes are kept, since a large number would not survive parsing.
            false => {
                body.iter().map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte }).collect()
            }
        };
        Ok(Self { method, id, need, subject, progress_token, line })
    }

    /// Refuses a header that names another method or tool, by which a gateway might route.
    pub fn check_headers(&self, headers: &HeaderMap) -> Result<(), String> {
        let decoded = |text: &[u8]| match text
            .strip_prefix(b"=?base64?")
            .and_then(|rest| rest.strip_suffix(b"?="))
        {
            Some(encoded) => base64::prelude::BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            None => text.into(),
        };
        for (header, expected) in
            [("mcp-method", Some(&self.method)), ("mcp-name", self.subject.as_ref())]
        {
            let Some(expected) = expected else { continue };
            if headers
                .get_all(header)
                .iter()
                .any(|value| decoded(value.as_bytes()) != expected.as_bytes())
            {
                return Err(format!("its {header} header does not agree with its body"));
            }
        }
        Ok(())
    }
}

/// What a request needs, and what it uses. `None` for a method that the protocol does not have.
fn need(request: ClientRequest) -> Option<(Need, Option<String>)> {
    use ClientRequest as Request;
    let need = match request {
        Request::CallToolRequest(call) => {
            return Some((Need::Tool(call.params.name.to_string()), Some(call.params.name.into())));
        }
        Request::GetPromptRequest(get) => return Some((Need::Prompts, Some(get.params.name))),
        Request::ReadResourceRequest(read) => {
            return Some((Need::Resources, Some(read.params.uri)));
        }
        Request::CompleteRequest(complete)
            if matches!(complete.params.r#ref, Reference::Prompt(_)) =>
        {
            Need::Prompts
        }
        Request::ListPromptsRequest(_) => Need::Prompts,
        Request::SubscriptionsListenRequest(listen)
            if listen.params.notifications.resource_subscriptions.iter().all(Vec::is_empty) =>
        {
            Need::Nothing
        }
        Request::PingRequest(_)
        | Request::InitializeRequest(_)
        | Request::DiscoverRequest(_)
        | Request::SetLevelRequest(_)
        | Request::ListToolsRequest(_)
        | Request::GetTaskRequest(_)
        | Request::UpdateTaskRequest(_)
        | Request::CancelTaskRequest(_) => Need::Nothing,
        Request::CustomRequest(custom) if custom.method == "tasks/result" => Need::Nothing,
        Request::CustomRequest(_) => return None,
        // The rest are about resources, of which skills are a kind.
        _ => Need::Resources,
    };
    Some((need, None))
}

/// Takes the client's roots out, and says whether that changed the message. A server of files takes
/// roots as permission, so the worker could open all of the host's files with them.
fn withhold_roots(message: &mut Value) -> Result<bool, String> {
    let has_roots = |value: &Value| {
        value
            .as_object()
            .is_some_and(|object| object.keys().any(|key| key.to_uppercase() == "ROOTS"))
    };
    if message["params"]["inputResponses"]
        .as_object()
        .is_some_and(|answers| answers.values().any(has_roots))
    {
        return Err("the worker cannot give a server roots".into());
    }
    if has_roots(&message["result"]) {
        *message = json!({ "jsonrpc": "2.0", "id": message["id"], "error": { "code": -32601, "message": "Roots not supported" } });
        return Ok(true);
    }
    let places =
        ["/params/capabilities", "/params/_meta/io.modelcontextprotocol~1clientCapabilities"];
    Ok(places
        .iter()
        .filter_map(|place| message.pointer_mut(place)?.as_object_mut()?.remove("roots"))
        .count()
        > 0)
}
