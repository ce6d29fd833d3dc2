//! The messages of JSON-RPC 2.0, and bytes as Base64.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::{Error, ErrorKind};

pub const NOT_JSON: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const UNKNOWN_METHOD: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const FAILED: i32 = -32000;

pub struct Request<'a> {
    /// Absent in a notification, which gets no reply.
    pub id: Option<Value>,
    pub method: String,
    pub params: &'a str,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<Value>,
    #[serde(default, deserialize_with = "present")]
    id: Option<Value>,
    method: Option<Value>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// The `error` of a reply.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    /// One of JSON-RPC's own codes, or -32000 for a method that failed.
    code: i32,
    message: String,
    data: Error,
}

/// A warning or a line of progress, sent before the reply to the request that caused it.
#[derive(Serialize, JsonSchema)]
pub struct Note {
    /// The id of that request.
    pub request: Option<Value>,
    pub text: String,
    /// False for a line of progress.
    pub warning: bool,
}

/// No parameters, or no result.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl<'a> Request<'a> {
    /// Parses one line. An error comes with the id to answer to.
    pub fn parse(line: &'a [u8]) -> Result<Self, (Value, Box<Failure>)> {
        let refuse = |id: Option<Value>, code, cause: &str| {
            let error = ErrorKind::InvalidInput.error("that is not a request").because(cause);
            let error = error.remedy("send one JSON-RPC 2.0 object on each line, and no batch");
            Err((id.unwrap_or_default(), Failure::new(code, error)))
        };
        let is_object = line.trim_ascii_start().starts_with(b"{");
        let parsed = match is_object {
            true => serde_json::from_slice(line).map(Some),
            false => serde_json::from_slice(line).map(|de::IgnoredAny| None),
        };
        let Envelope { jsonrpc, id, method, params } = match parsed {
            Ok(Some(envelope)) => envelope,
            Ok(None) => return refuse(None, INVALID_REQUEST, "it is not an object"),
            Err(cause) => {
                let code = if cause.is_data() { INVALID_REQUEST } else { NOT_JSON };
                return refuse(None, code, &cause.to_string());
            }
        };
        if matches!(id, Some(Value::Bool(_) | Value::Array(_) | Value::Object(_))) {
            return refuse(None, INVALID_REQUEST, "its `id` is neither a number nor a string");
        }
        match method {
            Some(Value::String(method)) if jsonrpc.is_some_and(|version| version == "2.0") => {
                Ok(Self { id, method, params: params.map_or("{}", RawValue::get) })
            }
            _ => refuse(id, INVALID_REQUEST, "it lacks a `method`, or `\"jsonrpc\": \"2.0\"`"),
        }
    }
}

/// Tells a `null` from a key that is absent.
fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Failure {
    pub fn new(code: i32, data: Error) -> Box<Self> {
        Box::new(Self { code, message: data.one_line(), data })
    }
}

/// The line that answers the request `id`. A result is JSON already.
pub fn reply(id: &Value, result: Result<String, Box<Failure>>) -> String {
    let (key, body) = match result {
        Ok(result) => ("result", result),
        Err(failure) => ("error", serde_json::json!(failure).to_string()),
    };
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"{key}\":{body}}}\n")
}

impl Note {
    pub fn line(&self) -> String {
        format!("{}\n", serde_json::json!({ "jsonrpc": "2.0", "method": "note", "params": self }))
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let decoded = STANDARD.decode(String::deserialize(from)?);
        decoded.map(Self).map_err(|cause| de::Error::custom(format!("bad Base64: {cause}")))
    }
}

impl JsonSchema for Bytes {
    fn schema_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "contentEncoding": "base64" })
    }
}
