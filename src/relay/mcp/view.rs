//! Hides from a server's messages what no grant covers.

use bytes::Bytes;
use serde_json::Value;

use crate::policy::grant::McpGrant;
use crate::policy::preset::EnabledTools;
use crate::relay::net::pump::Filter;

pub const MAX_MESSAGE: usize = 16 << 20;

pub struct View {
    /// The grants for one server that are active.
    pub grants: Vec<McpGrant>,
    pub enabled: EnabledTools,
}

impl View {
    /// Filters one message, or a batch. It goes by the content, since a client can reuse an id.
    pub fn message(&self, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let mut value: Value = serde_json::from_slice(bytes)
            .map_err(|error| format!("the server sent what is not JSON: {error}"))?;
        Ok(if self.hide(&mut value) { value.to_string().into() } else { bytes.into() })
    }

    /// Returns whether anything was taken out.
    fn hide(&self, message: &mut Value) -> bool {
        if let Value::Array(batch) = message {
            return batch
                .iter_mut()
                .map(|message| self.hide(message))
                .filter(|is_changed| *is_changed)
                .count()
                > 0;
        }
        let mut hidden = 0;
        if let Some(Value::Array(tools)) = message.pointer_mut("/result/tools") {
            let is_covered = |tool: &Value| {
                self.grants.iter().any(|grant| {
                    tool["name"]
                        .as_str()
                        .is_some_and(|name| grant.covers_tool(name) && self.enabled.has(name))
                })
            };
            hidden += tools.extract_if(.., |tool| !is_covered(tool)).count();
        }
        if let Some(Value::Object(capabilities)) = message.pointer_mut("/result/capabilities") {
            let granted = [
                ("resources", self.grants.iter().any(|grant| grant.resources)),
                ("prompts", self.grants.iter().any(|grant| grant.prompts)),
            ];
            hidden += granted
                .iter()
                .filter(|(name, is_granted)| !is_granted && capabilities.remove(*name).is_some())
                .count();
        }
        hidden > 0
    }

    /// Filters the messages of an event stream.
    pub fn events(self) -> Events {
        Events { view: self, line: Vec::new(), data: Vec::new(), is_after_return: false }
    }
}

/// Frames a message as a server-sent event.
pub fn event(message: &[u8]) -> Vec<u8> {
    let lines = message
        .split(|byte| b"\r\n".contains(byte))
        .flat_map(|line| [b"data: ", line, b"\n"].concat());
    lines.chain(*b"\n").collect()
}

/// Passes each line of an event on at once but for its data, which waits for the event's end.
pub struct Events {
    view: View,
    line: Vec<u8>,
    data: Vec<u8>,
    /// Whether the last byte was a carriage return, which a line feed may follow.
    is_after_return: bool,
}

impl Filter for Events {
    fn is_idle(&self) -> bool {
        false
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        let mut out = Vec::new();
        for byte in chunk {
            match (byte, std::mem::replace(&mut self.is_after_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\r' | b'\n', _) => {
                    let line = std::mem::take(&mut self.line);
                    match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line) {
                        [] => match std::mem::take(&mut self.data) {
                            data if data.is_empty() => out.push(b'\n'),
                            data if data.trim_ascii().is_empty() => out.extend(event(b"")),
                            data => out.extend(event(&self.view.message(data.trim_ascii())?)),
                        },
                        [b'd', b'a', b't', b'a', b':', data @ ..] => {
                            self.data.extend([data, b"\n"].concat())
                        }
                        other => out.extend([other, b"\n"].concat()),
                    }
                }
                _ if self.line.len() + self.data.len() >= MAX_MESSAGE => {
                    return Err("a message of the server's is over 16 MiB".into());
                }
                _ => self.line.push(byte),
            }
        }
        Ok(out.into())
    }

    /// An event that was not ended is dropped, as a client would drop it.
    fn rest(&mut self) -> Bytes {
        Bytes::new()
    }
}
