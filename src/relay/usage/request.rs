//! What a request asks of a model, and so what to reserve for it under a budget.

use hyper::Method;
use serde_json::{Value, json};

use super::price_list::PriceList;
use super::report::{self, Report};
use crate::base::{Budget, json};
use crate::record::Usage;
use crate::relay::http::encoding;
use crate::relay::http::exchange::Exchange;
use crate::relay::receipts::entry::bounded;

const MAX_BODY: usize = 64 << 20;
/// The output that is reserved for a request which sets no limit.
const DEFAULT_OUTPUT: u64 = 32_000;
/// Text and code take about four bytes a token, so this errs high.
const BYTES_PER_TOKEN: u64 = 3;

/// The input that is reserved for a request which names what the provider has stored.
const STORED_INPUT: u64 = 200_000;
const STORED: [&str; 4] =
    ["previous_response_id", "conversation", "cachedContent", "cached_content"];
/// The keys of a request that bear on its cost.
const SETTINGS: [&str; 12] = [
    "model",
    "max_tokens",
    "max_output_tokens",
    "max_completion_tokens",
    "n",
    "generationConfig",
    "service_tier",
    "speed",
    "inference_geo",
    "stream",
    "stream_options",
    "background",
];
const MAX_SETTING: usize = 1 << 20;

/// Whether the request has one of Google's ways to leave fields out of the reply, or to reshape it.
fn hides_usage(exchange: &Exchange) -> bool {
    let query = percent_encoding::percent_decode_str(exchange.head.uri.query().unwrap_or_default())
        .decode_utf8_lossy()
        .to_lowercase();
    let is_unfit = |pair: &str| {
        let name = pair.trim_start_matches('$').split('=').next();
        matches!(name, Some("fields" | "callback" | "alt"))
            && !matches!(pair, "alt=sse" | "alt=json")
    };
    query.split(['&', ';']).any(is_unfit) || exchange.head.headers.contains_key("x-goog-fieldmask")
}

/// Whether a provider charges for such a request.
pub fn is_billed(method: &Method, path: &str) -> bool {
    let counts_only = ["/messages/count_tokens", "/responses/input_tokens", ":countTokens"]
        .iter()
        .any(|end| path.ends_with(end));
    !method.is_safe() && !counts_only
}

/// The model that a path of Gemini's names.
pub fn model_in(path: &str) -> Option<String> {
    path.rsplit_once("/models/")?.1.split_once(':').map(|(model, _)| bounded(model))
}

/// The most that a request is expected to use. `None` if it is not billed.
pub struct ModelRequest(pub(super) Option<Report>);

impl ModelRequest {
    /// Reads the body. A chat stream is made to report its usage.
    pub async fn read(exchange: &mut Exchange) -> Result<Self, String> {
        let path = percent_encoding::percent_decode_str(exchange.head.uri.path())
            .decode_utf8_lossy()
            .into_owned();
        if exchange.is_websocket() {
            return Err("a budget cannot hold back the requests inside a WebSocket".into());
        }
        if !is_billed(&exchange.head.method, &path) {
            return Ok(Self(None));
        }
        if path.split(['/', ':']).any(|part| matches!(part, "batches" | "batchGenerateContent")) {
            return Err("a budget cannot see what a batch uses".into());
        }
        if hides_usage(exchange) {
            return Err(
                "a budget needs the whole reply, and the request asks for a part or another form"
                    .into(),
            );
        }
        exchange.read_body(MAX_BODY).await?;
        let bytes =
            encoding::decode(&encoding::of(&exchange.head.headers), &exchange.body, MAX_BODY)?;
        let members = match bytes.trim_ascii_start().starts_with(b"{") {
            true => json::unambiguous_members(&bytes)?,
            false => Default::default(),
        };
        let settings = members.iter().filter(|(key, _)| SETTINGS.contains(&key.as_str()));
        // One that is too large to be worth parsing counts as unset.
        let parsed = |text: &str| {
            serde_json::from_str(Some(text).filter(|text| text.len() <= MAX_SETTING)?).ok()
        };
        let body = Value::from_iter(
            settings.filter_map(|(key, text)| Some::<(_, Value)>((key, parsed(text.get())?))),
        );
        if body["background"] == true {
            return Err("a budget cannot see what a request in the background uses".into());
        }
        let is_set = |key: &&str| members.get(*key).is_some_and(|value| value.get() != "null");
        let has_stored_input = STORED.iter().any(is_set)
            || memchr::memmem::find(&bytes, b"\"item_reference\"").is_some();
        let most = |pointers: &[&str]| {
            pointers
                .iter()
                .filter_map(|pointer| body.pointer(pointer)?.as_u64())
                .max()
                .filter(|most| *most > 0)
        };
        let output = most(&[
            "/max_tokens",
            "/max_output_tokens",
            "/max_completion_tokens",
            "/generationConfig/maxOutputTokens",
        ]);
        let choices = most(&["/n", "/generationConfig/candidateCount"]).unwrap_or(1);
        let estimate = Report {
            model: model_in(&path).or(body["model"].as_str().map(bounded)),
            usage: Usage {
                input_tokens: (bytes.len() as u64).div_ceil(BYTES_PER_TOKEN)
                    + if has_stored_input { STORED_INPUT } else { 0 },
                output_tokens: output.unwrap_or(DEFAULT_OUTPUT).saturating_mul(choices),
                ..Usage::default()
            },
            tiers: report::tiers(|key| body.get(key)).collect(),
            ..Report::default()
        };
        if path.trim_end_matches('/').ends_with("/completions")
            && body["stream"] == true
            && body["stream_options"]["include_usage"] != true
        {
            if !encoding::of(&exchange.head.headers).is_empty() {
                return Err(
                    "under a budget, a compressed chat stream has to set include_usage".into()
                );
            }
            let options = serde_json::value::to_raw_value(&json!({ "include_usage": true }))
                .map_err(|error| error.to_string())?;
            let mut members = members.clone();
            members.insert("stream_options".into(), &options);
            let changed = serde_json::to_vec(&members).map_err(|error| error.to_string())?;
            exchange.replace_body(changed);
        }
        Ok(Self(Some(estimate)))
    }

    /// Refuses a request whose cost a budget in money could not count.
    pub fn check(&self, budget: Budget, prices: &PriceList) -> Result<(), String> {
        match (budget, self.0.as_ref().map(|estimate| &estimate.model)) {
            (Budget::Money(_), Some(None)) => {
                Err("its budget is in money, and the request names no model".into())
            }
            (Budget::Money(_), Some(Some(model))) if prices.of(model).is_none() => Err(format!(
                "its budget is in money, and the prices of {} lack the model {model}; your user can add it to ~/.config/immure/prices.toml",
                prices.built_in().date
            )),
            _ => Ok(()),
        }
    }

    pub fn reservation(&self, prices: &PriceList) -> Option<Usage> {
        let usage = prices.cost(self.0.as_ref()?, None);
        Some(Usage { estimated_tokens: usage.tokens(), ..usage })
    }
}
