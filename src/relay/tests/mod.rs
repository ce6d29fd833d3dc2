//! The relay in this process, spoken to byte by byte, against real servers on loopback.

mod approval;
mod authority;
mod budgets;
mod cuts;
mod dns;
mod http;
mod inspect;
mod limits;
mod mcp;
mod packages;
mod parsers;
mod rig;
#[path = "../../../tests/relay/server.rs"]
mod server;
mod specs;
mod upstreams;

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(3);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
