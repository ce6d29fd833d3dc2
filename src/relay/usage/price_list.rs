//! Puts a price on tokens.

use std::sync::OnceLock;

use super::report::Report;
use crate::base::Result;
use crate::policy::prices::{Price, Prices};
use crate::record::Usage;
use crate::relay::config::Config;

pub struct PriceList {
    own: Prices,
    /// Parsed at the first request, so that it does not delay the start.
    built_in: OnceLock<Prices>,
}

impl PriceList {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            own: Prices::of_user(&config.checkout, &config.context)?,
            built_in: OnceLock::new(),
        })
    }

    pub fn built_in(&self) -> &Prices {
        self.built_in.get_or_init(|| Prices::built_in().unwrap_or_default())
    }

    pub fn of(&self, model: &str) -> Option<&Price> {
        let model = model.strip_prefix("models/").unwrap_or(model);
        self.own.of(model).or_else(|| self.built_in().of(model))
    }

    /// The usage in `report` with its cost. A reply can name a model by a name that has no price, and
    /// then the model that was `asked` for counts.
    pub fn cost(&self, report: &Report, asked: Option<&str>) -> Usage {
        let usage = report.usage;
        let Some(listed) =
            report.model.as_deref().into_iter().chain(asked).find_map(|model| self.of(model))
        else {
            return Usage { unpriced_tokens: usage.tokens(), ..usage };
        };
        let price = listed.at(usage.prompt_tokens());
        let (write, long) = (
            price.cache_write.unwrap_or(price.input),
            report.long_cache_tokens.min(usage.cache_write_tokens),
        );
        let parts = [
            (usage.input_tokens, price.input),
            (usage.cache_read_tokens, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write_tokens - long, write),
            (long, price.cache_write_long.unwrap_or(write)),
            (usage.output_tokens, price.output),
        ];
        let factor: f64 = report.tiers.iter().filter_map(|tier| listed.tiers.get(tier)).product();
        // Dollars for a million tokens are millionths of a dollar for one.
        let cost: f64 = parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum();
        Usage { cost_microusd: (cost * factor).round() as u64, ..usage }
    }
}
