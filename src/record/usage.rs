//! The tokens that model requests used, and what they cost.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::Budget;

/// The tokens of one request or of several. No token is in two of the first four counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// Input that the provider's cache had no part in.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// The cost at list prices, in millionths of a US dollar.
    pub cost_microusd: u64,
    /// How many of the tokens are missing from the cost, since their model has no price.
    pub unpriced_tokens: u64,
    /// How many of the tokens were reserved under a budget and never reported.
    pub estimated_tokens: u64,
}

impl Usage {
    /// All input, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        let cached = self.cache_read_tokens.saturating_add(self.cache_write_tokens);
        self.input_tokens.saturating_add(cached)
    }

    pub fn tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.output_tokens)
    }

    pub fn exhausts(&self, budget: Budget) -> bool {
        match budget {
            Budget::Tokens(most) => self.tokens() >= most,
            Budget::Money(most) => self.cost_microusd >= most,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Applies `merge` to each pair of counts.
    pub fn combine(self, other: Self, merge: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: merge(self.input_tokens, other.input_tokens),
            cache_read_tokens: merge(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: merge(self.cache_write_tokens, other.cache_write_tokens),
            output_tokens: merge(self.output_tokens, other.output_tokens),
            cost_microusd: merge(self.cost_microusd, other.cost_microusd),
            unpriced_tokens: merge(self.unpriced_tokens, other.unpriced_tokens),
            estimated_tokens: merge(self.estimated_tokens, other.estimated_tokens),
        }
    }

    /// Adds `more` to a total that may not exist yet.
    pub fn add_to(total: &mut Option<Self>, more: Option<Self>) {
        *total = more.map(|more| more.plus(total.unwrap_or_default())).or(*total);
    }
}

impl fmt::Display for Usage {
    /// Such as `1200 tokens, $0.0150`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.estimated_tokens > 0 { "about " } else { "" };
        write!(f, "{about}{} tokens, ", self.tokens())?;
        let dollars = self.cost_microusd as f64 / 1e6;
        let digits = if dollars < 1.0 { 4 } else { 2 };
        match (self.unpriced_tokens, self.cost_microusd) {
            (0, _) => write!(f, "${dollars:.digits$}"),
            (_, 0) => f.write_str("price unknown"),
            _ => write!(f, "over ${dollars:.digits$}"),
        }
    }
}
