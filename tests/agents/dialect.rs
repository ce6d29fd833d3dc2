//! The three streaming APIs that the agents speak, as far as a script needs them.

use serde_json::{Value, json};

use crate::model::Step;

const RAMBLING: &str = "and so on, ";

#[derive(Clone, Copy)]
pub enum Dialect {
    Messages,
    Responses,
    Gemini,
}

impl Dialect {
    pub fn of(target: &str) -> Option<Self> {
        match target.split('?').next()? {
            "/v1/messages" => Some(Self::Messages),
            "/v1/responses" => Some(Self::Responses),
            path => path.starts_with("/v1beta/models/").then_some(Self::Gemini),
        }
    }

    /// How many tools have answered so far, if the request offers a shell at all.
    pub fn turn(self, request: &Value) -> Option<usize> {
        let (shells, results): (&[&str], &[&str]) = match self {
            Self::Messages => (&["Bash", "bash"], &["tool_result"]),
            Self::Responses => {
                (&["exec", "bash"], &["custom_tool_call_output", "function_call_output"])
            }
            Self::Gemini => (&["run_shell_command"], &["functionResponse"]),
        };
        let text = request.to_string();
        let count = |word: &&str| {
            text.matches(&format!(r#""type":"{word}""#)).count()
                + text.matches(&format!(r#""{word}":"#)).count()
        };
        shells.iter().any(|name| offers(request, name)).then(|| results.iter().map(count).sum())
    }

    /// The events of one reply. Of a ramble, the last one is to be repeated.
    pub fn reply(self, step: &Step, request: &Value, turn: usize) -> Vec<Value> {
        let id = format!("call_{turn}");
        match self {
            Self::Messages => messages(step, request, &id),
            Self::Responses => responses(step, request, &id),
            Self::Gemini => vec![gemini(step)],
        }
    }
}

fn offers(request: &Value, tool: &str) -> bool {
    request.to_string().contains(&format!(r#""name":"{tool}""#))
}

/// Claude Code's tools, or opencode's, which go by lower-case names.
fn tool_call(step: &Step, request: &Value) -> Option<(&'static str, Value)> {
    Some(match (step, offers(request, "Bash")) {
        (Step::Shell(command), true) => ("Bash", json!({ "command": command })),
        (Step::Shell(command), false) => ("bash", json!({ "command": command, "description": "" })),
        (Step::Write(path, text), true) => ("Write", json!({ "file_path": path, "content": text })),
        (Step::Write(path, text), false) => ("write", json!({ "filePath": path, "content": text })),
        (Step::Tool(name, input), _) => (name, input.clone()),
        _ => return None,
    })
}

fn words(step: &Step) -> &'static str {
    if let Step::Say(text) = step { text } else { RAMBLING }
}

fn messages(step: &Step, request: &Value, id: &str) -> Vec<Value> {
    let (block, delta, reason) = match tool_call(step, request) {
        Some((name, input)) => (
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": words(step) }),
            "end_turn",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let mut events = vec![
        json!({ "type": "message_start", "message": {
            "id": format!("msg_{id}"), "type": "message", "role": "assistant",
            "model": request["model"], "content": [], "usage": usage,
        }}),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
    ];
    if !matches!(step, Step::Ramble) {
        events.extend([
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ]);
    }
    events
}

fn responses(step: &Step, request: &Value, id: &str) -> Vec<Value> {
    // Codex reaches its tools through JavaScript.
    let script = |call: String| {
        let input = format!("text(await tools.{call});");
        json!({ "type": "custom_tool_call", "id": id, "call_id": id, "name": "exec", "input": input })
    };
    let item = match (step, tool_call(step, request)) {
        (_, Some((name, input))) if !offers(request, "exec") => json!({
            "type": "function_call", "id": id, "call_id": id, "name": name,
            "arguments": input.to_string(), "status": "completed",
        }),
        (Step::Script(input), _) => {
            json!({ "type": "custom_tool_call", "id": id, "call_id": id, "name": "exec", "input": input })
        }
        (Step::Shell(command), _) => {
            script(format!("exec_command({})", json!({ "cmd": command, "yield_time_ms": 30000 })))
        }
        (Step::Write(path, text), _) => {
            let added: String = text.lines().map(|line| format!("+{line}\n")).collect();
            let path = path.display();
            let patch = format!("*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n");
            script(format!("apply_patch({})", json!(patch)))
        }
        _ => json!({
            "type": "message", "id": id, "role": "assistant",
            "content": [{ "type": "output_text", "text": words(step) }],
        }),
    };
    let response = json!({
        "id": format!("resp_{id}"), "created_at": 0, "model": request["model"],
        "usage": { "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 },
    });
    let mut events = vec![
        json!({ "type": "response.created", "response": response }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": item }),
    ];
    if item["type"] == "message" {
        events[1]["item"]["content"] = json!([]);
        let delta = words(step);
        events.push(json!({ "type": "response.output_text.delta", "item_id": id, "delta": delta }));
    }
    if !matches!(step, Step::Ramble) {
        events.extend([
            json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
            json!({ "type": "response.completed", "response": response }),
        ]);
    }
    events
}

fn gemini(step: &Step) -> Value {
    let call = |name: &str, args: Value| json!({ "functionCall": { "name": name, "args": args } });
    let part = match step {
        Step::Shell(command) => call("run_shell_command", json!({ "command": command })),
        Step::Write(path, text) => {
            call("write_file", json!({ "file_path": path, "content": text }))
        }
        _ => json!({ "text": words(step) }),
    };
    let mut candidate = json!({ "content": { "role": "model", "parts": [part] } });
    if !matches!(step, Step::Ramble) {
        candidate["finishReason"] = "STOP".into();
    }
    json!({ "candidates": [candidate] })
}
