//! Today's build against the last release: all that the release stored still opens and works, and
//! all that it offered is still offered.
//!
//! The release wrote `frozen/`, through the script `freeze`. These tests use only the command line
//! and the public API. If one fails, mend the product: neither they nor `frozen/` may change.

#[macro_use]
extern crate test_attribute;

#[expect(clippy::type_complexity, reason = "the signatures are spelled out on purpose")]
mod api;
mod home;
mod listings;
mod stored;
#[path = "../support/mod.rs"]
mod support;
