//! Watches a model's reply go by, and charges its operation.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use serde_json::Value;

use super::price_list::PriceList;
use super::report::Report;
use super::request::{ModelRequest, model_in};
use super::split::{MAX_MESSAGE, Splitter};
use crate::record::Usage;
use crate::relay::http::encoding;
use crate::relay::net::pump::Filter;
use crate::relay::operation::{Meter, Operation};

pub struct Observer {
    meter: Arc<Meter>,
    prices: Arc<PriceList>,
    asked: Option<String>,
    /// What was reserved. It is charged unless the provider gives a final count.
    estimate: Option<Report>,
    splitter: Splitter,
    /// The encoding of a reply that came compressed all the same, and its bytes.
    compressed: Option<(String, Vec<u8>)>,
    report: Report,
    /// The earlier responses on a WebSocket.
    earlier: Option<Usage>,
    is_websocket: bool,
    /// Whether a stream has carried any of the answer.
    has_output: bool,
}

impl Observer {
    pub fn new(
        operation: &Operation,
        prices: Arc<PriceList>,
        request: Option<&ModelRequest>,
        path: &str,
    ) -> Self {
        let estimate = request.and_then(|request| request.0.clone());
        Self {
            meter: operation.meter.clone(),
            prices,
            asked: estimate.as_ref().and_then(|estimate| estimate.model.clone()).or(model_in(path)),
            estimate: estimate.filter(|_| operation.reserved.is_some()),
            splitter: Splitter::default(),
            compressed: None,
            report: Report::default(),
            earlier: None,
            is_websocket: false,
            has_output: false,
        }
    }

    /// Takes in the head of the reply.
    pub fn begin(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.is_websocket = status == StatusCode::SWITCHING_PROTOCOLS;
        if self.is_websocket {
            self.splitter = Splitter::websocket();
        }
        // A provider does not charge for an error.
        self.estimate.take_if(|_| !status.is_success());
        self.compressed =
            Some((encoding::of(headers), Vec::new())).filter(|(name, _)| !name.is_empty());
        self.charge();
    }

    /// Reads a chunk, or with `None` what is left.
    fn read(&mut self, chunk: Option<&[u8]>) {
        let mut messages = Vec::new();
        let mut found = |message: &[u8]| {
            self.has_output =
                self.has_output || memchr::memmem::find(message, b"response.output").is_some();
            if memchr::memmem::find(message, b"\"usage").is_some() {
                messages.extend(
                    serde_json::Deserializer::from_slice(message)
                        .into_iter::<Value>()
                        .map_while(Result::ok),
                );
            }
        };
        match chunk {
            Some(chunk) => self.splitter.feed(chunk, &mut found),
            None => self.splitter.flush(&mut found),
        }
        for message in &messages {
            if self.is_websocket && self.report.is_final {
                self.earlier = self.total();
                self.report = Report { model: self.report.model.take(), ..Report::default() };
            }
            self.report.read(message);
            // OpenAI reports some errors, such as a rate limit, inside a stream that began well.
            self.estimate.take_if(|_| message["type"] == "response.failed" && !self.has_output);
        }
        if !messages.is_empty() {
            self.charge();
        }
    }

    fn read_rest(&mut self) {
        if let Some((encoding, bytes)) = self.compressed.take() {
            // Of a reply that was cut, what could be decoded still counts.
            let mut plain = Vec::new();
            let _ = encoding::reader(&encoding, &bytes[..])
                .and_then(|reader| reader.take(4 * MAX_MESSAGE as u64).read_to_end(&mut plain));
            self.read(Some(&plain));
        }
        self.read(None);
    }

    fn total(&self) -> Option<Usage> {
        let mut report = self.report.clone();
        if let Some(estimate) =
            self.estimate.as_ref().filter(|_| !report.is_final || report.usage.tokens() == 0)
        {
            report.usage.output_tokens =
                report.usage.output_tokens.max(estimate.usage.output_tokens);
            if report.usage.prompt_tokens() == 0 {
                report.usage.input_tokens = estimate.usage.input_tokens;
            }
            report.tiers.extend(estimate.tiers.clone());
            report.has_usage = true;
        }
        let mut total = self.earlier;
        let estimated_tokens = report.usage.tokens() - self.report.usage.tokens();
        Usage::add_to(
            &mut total,
            report.has_usage.then(|| Usage {
                estimated_tokens,
                ..self.prices.cost(&report, self.asked.as_deref())
            }),
        );
        total
    }

    fn charge(&self) {
        self.meter.charge(self.report.model.clone().or(self.asked.clone()), self.total());
    }
}

impl Filter for Observer {
    fn is_idle(&self) -> bool {
        false
    }

    fn filter(&mut self, chunk: Bytes) -> Result<Bytes, String> {
        match &mut self.compressed {
            Some((_, bytes)) => {
                bytes.extend_from_slice(&chunk[..chunk.len().min(MAX_MESSAGE - bytes.len())])
            }
            None => self.read(Some(&chunk)),
        }
        Ok(chunk)
    }

    fn rest(&mut self) -> Bytes {
        self.read_rest();
        self.report.is_final |= self.report.has_usage;
        self.charge();
        Bytes::new()
    }
}

impl Drop for Observer {
    /// Counts a reply that was cut, or on which the worker hung up.
    fn drop(&mut self) {
        self.read_rest();
        self.charge();
    }
}
