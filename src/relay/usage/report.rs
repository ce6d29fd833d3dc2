//! Reads usage from the messages of Anthropic, OpenAI and Gemini.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::record::Usage;
use crate::relay::receipts::entry::bounded;

/// What a provider has said of one request so far.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub model: Option<String>,
    /// Without a cost.
    pub usage: Usage,
    /// The part of the cache writes that is kept for an hour.
    pub long_cache_tokens: u64,
    /// Service tiers, such as `priority`.
    pub tiers: BTreeSet<String>,
    pub has_usage: bool,
    /// Whether the provider has said that nothing follows.
    pub is_final: bool,
}

/// The service tiers that a request, a reply or its usage names.
pub fn tiers<'a>(at: impl Fn(&str) -> Option<&'a Value>) -> impl Iterator<Item = String> {
    ["service_tier", "speed", "inference_geo"]
        .into_iter()
        .filter_map(move |key| at(key)?.as_str())
        .map(bounded)
}

impl Report {
    /// Takes in one JSON message. Counts are cumulative, so the highest of each holds.
    pub fn read(&mut self, message: &Value) {
        if let Value::Array(messages) = message {
            return messages.iter().for_each(|message| self.read(message));
        }
        for body in [message, &message["message"], &message["response"]] {
            let usage = [&body["usage"], &body["usageMetadata"]]
                .into_iter()
                .find(|usage| usage.is_object());
            let Some(usage) = usage else { continue };
            if let Some(model) = body["model"].as_str().or(body["modelVersion"].as_str()) {
                self.model = Some(bounded(model));
            }
            self.tiers.extend(tiers(|key| body.get(key)).chain(tiers(|key| usage.get(key))));
            self.long_cache_tokens = self
                .long_cache_tokens
                .max(count(usage, "/cache_creation/ephemeral_1h_input_tokens"));
            // The passes that compact a conversation are billed, and left out of the top counts.
            let passes = usage["iterations"].as_array().into_iter().flatten().map(counts);
            let now = counts(usage).combine(passes.fold(Usage::default(), Usage::plus), u64::max);
            // A count of cached tokens can come late, and then lowers the rest of the input.
            let input_tokens =
                if now.input_tokens > 0 { now.input_tokens } else { self.usage.input_tokens };
            self.usage = Usage { input_tokens, ..self.usage.combine(now, u64::max) };
            self.has_usage = true;
            self.is_final |= matches!(
                message["type"].as_str(),
                Some(
                    "message_delta"
                        | "response.completed"
                        | "response.incomplete"
                        | "response.failed"
                        | "response.done"
                )
            ) || message["choices"].as_array().is_some_and(Vec::is_empty)
                || body["candidates"][0]["finishReason"].is_string();
        }
    }
}

fn count(usage: &Value, pointer: &str) -> u64 {
    usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

/// The counts in one usage object.
fn counts(usage: &Value) -> Usage {
    let sum = |pointers: &[&str]| {
        pointers.iter().fold(0, |sum: u64, pointer| sum.saturating_add(count(usage, pointer)))
    };
    let most =
        |pointers: &[&str]| pointers.iter().map(|pointer| count(usage, pointer)).max().unwrap_or(0);
    // OpenAI and Gemini count cached tokens in their input, and Anthropic leaves them out.
    let read_within = most(&[
        "/input_tokens_details/cached_tokens",
        "/prompt_tokens_details/cached_tokens",
        "/cachedContentTokenCount",
    ]);
    let written_within = most(&[
        "/input_tokens_details/cache_write_tokens",
        "/prompt_tokens_details/cache_write_tokens",
    ]);
    let input = most(&["/input_tokens", "/prompt_tokens"])
        .max(sum(&["/promptTokenCount", "/toolUsePromptTokenCount"]));
    Usage {
        input_tokens: input.saturating_sub(read_within).saturating_sub(written_within),
        cache_read_tokens: read_within.max(count(usage, "/cache_read_input_tokens")),
        cache_write_tokens: written_within.max(count(usage, "/cache_creation_input_tokens")),
        output_tokens: most(&["/output_tokens", "/completion_tokens"])
            .max(sum(&["/candidatesTokenCount", "/thoughtsTokenCount"])),
        ..Usage::default()
    }
}
