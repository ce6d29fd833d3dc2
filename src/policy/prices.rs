//! What models cost: the built-in list, with the user's own `prices.toml` over it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::document::{self, InvalidValue};
use super::file::SettingsFile;
use super::trust::{self, Consent};
use super::validate::require;
use crate::base::{Context, Result};

const BUILT_IN: &str = include_str!("../../presets/prices.toml");

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    #[serde(rename = "version")]
    _version: Option<u32>,
    /// The day on which the prices held.
    pub date: String,
    models: BTreeMap<String, Price>,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Default: as `input`.
    pub cache_read: Option<f64>,
    /// Default: as `input`.
    pub cache_write: Option<f64>,
    /// For what is cached for an hour or more. Default: as `cache_write`.
    pub cache_write_long: Option<f64>,
    /// The number of input tokens past which `long` applies to the whole request.
    above: Option<u64>,
    long: Option<Box<Price>>,
    /// What a service tier, such as `priority`, multiplies each price by.
    #[serde(default)]
    pub tiers: BTreeMap<String, f64>,
}

impl Price {
    /// The price for a request with this many tokens of input.
    pub fn at(&self, prompt_tokens: u64) -> &Self {
        let is_long = self.above.is_some_and(|above| prompt_tokens > above);
        self.long.as_deref().filter(|_| is_long).unwrap_or(self)
    }

    fn is_valid(&self) -> bool {
        let optional = [self.cache_read, self.cache_write, self.cache_write_long];
        let all = optional.into_iter().flatten().chain([self.input, self.output]);
        all.chain(self.tiers.values().copied()).all(|price| (0.0..1e9).contains(&price))
            && self.above.is_some() == self.long.is_some()
            && self.long.as_deref().is_none_or(Self::is_valid)
    }
}

impl Prices {
    pub fn built_in() -> Result<Self> {
        document::parse(BUILT_IN, Self::check).map_err(|fault| fault.explain("the price list"))
    }

    /// The user's own prices. Empty if there is no such file.
    pub fn of_user(checkout: &Path, context: &Context) -> Result<Self> {
        let path = context.config_dir()?.join("prices.toml");
        let Some(file) = SettingsFile::read_if_present(&path, checkout)? else {
            return Ok(Self::default());
        };
        let own = file.parse(Self::check)?;
        trust::check(&file, checkout, context, Consent::Configuration).map(|_| own)
    }

    /// The price of `model`, or else of its name without a date at the end.
    pub fn of(&self, model: &str) -> Option<&Price> {
        let undated = ["-00000000", "-0000-00-00"].iter().find_map(|shape| {
            let (name, date) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
            (date.replace(|c: char| c.is_ascii_digit(), "0") == *shape).then_some(name)
        });
        self.models.get(model).or_else(|| self.models.get(undated?))
    }

    fn check(&self) -> Result<(), InvalidValue> {
        self.models.iter().try_for_each(|(name, price)| {
            let what = format!("the price of {name} is not usable");
            let remedy = "give numbers that are not negative, and `above` together with `long`";
            require(price.is_valid(), &format!("models.{name}"), &what, remedy)
        })
    }
}
