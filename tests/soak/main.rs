//! Load and faults. `make soak` sets `IMMURE_TEST_SOAK=long`, which gives the full sizes.

#[macro_use]
extern crate test_attribute;

mod aftermath;
mod custody;
mod family;
mod faults;
mod load;
mod moments;
mod rig;
mod self_harm;
#[path = "../support/mod.rs"]
mod support;

fn size<T>(long: T, short: T) -> T {
    if std::env::var_os("IMMURE_TEST_SOAK").is_some_and(|form| form == "long") {
        long
    } else {
        short
    }
}
