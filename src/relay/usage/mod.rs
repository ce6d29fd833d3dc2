//! Counts the tokens and the cost of model requests, for receipts and for budgets.

mod observer;
mod price_list;
pub mod report;
mod request;
pub mod split;

pub use self::observer::Observer;
pub use self::price_list::PriceList;
pub use self::request::{ModelRequest, is_billed};
