//! immure beside its peers, in one run. docs/performance.md gives the method of each row.

mod checkouts;
mod client;
mod crowd;
mod images;
mod inspect;
mod memory;
mod relay;
mod report;
mod server;
mod site;
mod start;
mod timing;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use report::Report;
use site::Site;

#[derive(Parser)]
struct Options {
    /// What to measure [default: all of it]
    rows: Vec<Row>,
    /// Few rounds and small sizes: shows that a row works, not whether it meets its target
    #[arg(long)]
    quick: bool,
    /// The executable to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_immure"))]
    immure: PathBuf,
    /// Where the checkouts and the state go, which decides the file system
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Where `benches/install` put the peers
    #[arg(long, value_name = "DIR")]
    peers: PathBuf,
    /// Where crun, podman and conmon are pinned
    #[arg(long, value_name = "DIR")]
    toolroot: PathBuf,
    /// The Debian archive that `tests/images/fixtures` made
    #[arg(long, value_name = "FILE")]
    image: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    Start,
    Podman,
    Images,
    Exec,
    Files,
    Caches,
    Kept,
    Compile,
    Tunnel,
    Request,
    Inspect,
    Memory,
    Settle,
    Ps,
}

fn main() {
    let mut args = std::env::args().skip(1);
    match args.next().as_deref() {
        Some(client::ROLE) => return client::serve(),
        Some(timing::STOPWATCH) => return timing::serve(&args.collect::<Vec<_>>()),
        _ => {}
    }
    let options = Options::parse();
    if rustix::process::geteuid().is_root() {
        std::process::exit(site::again_as_ordinary_user(&options));
    }
    let site = Site::new(&options);
    let mut report = Report::default();
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    for row in rows {
        eprintln!("measuring {}", row.to_possible_value().unwrap().get_name());
        let measure = match row {
            Row::Start => start::plain,
            Row::Podman => start::podman,
            Row::Images => images::start_and_layer,
            Row::Exec => start::exec,
            Row::Files => checkouts::files,
            Row::Caches => checkouts::caches,
            Row::Kept => checkouts::kept,
            Row::Compile => checkouts::compile,
            Row::Tunnel => relay::tunnel,
            Row::Request => relay::request,
            Row::Inspect => inspect::against_mitmproxy,
            Row::Memory => memory::idle_and_streaming,
            Row::Settle => crowd::settle,
            Row::Ps => crowd::ps,
        };
        measure(&site, &mut report);
    }
    println!("{}\n\n{report}", site.describe());
}
