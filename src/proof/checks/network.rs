//! Sockets that a worker must not reach. Each listens on the host, and belongs to the proof.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::base::{Error, Result, ResultExt, dirs};
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::server;
use crate::proof::stage::{self, Stage};

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Pair::start(stage, &[]), table! {
        "network.ipv4", 3, "a TCP server of the host cannot be reached over IPv4" =>
            |pair| tcp(pair, Ipv4Addr::LOCALHOST.into());
        "network.ipv6", 3, "a TCP server of the host cannot be reached over IPv6" =>
            |pair| tcp(pair, Ipv6Addr::LOCALHOST.into());
        "network.dns", 3, "a resolver of the host cannot be asked" =>
            |pair| pair.denies(Probe::Dns(server::start_resolver().context("cannot start a resolver")?));
        "network.unix", 3, "a Unix socket of the host cannot be reached" =>
            |pair| unix(pair, "host");
        "network.unix_in_source", 3, "a Unix socket in an approved source cannot be reached" =>
            |pair| unix(pair, stage::SOURCE);
        "network.abstract", 3, "an abstract Unix socket of the host cannot be reached" =>
            abstract_socket;
        "network.control", 5, "the attempt's control socket cannot be reached" => control_socket;
        "network.interfaces", 3, "loopback is the only interface" => interfaces;
        "network.routes", 3, "no route leads anywhere but loopback" => routes;
    });
}

fn tcp(pair: &mut Pair, host: IpAddr) -> Result<Finding> {
    let lack = || format!("this host cannot listen on {host}");
    // Landlock opens the relay's port numbers on every address, so the number is one that it lacks.
    let four = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).with_context(lack)?;
    let port = four.local_addr().with_context(lack)?.port();
    let listener =
        if host.is_ipv4() { four } else { TcpListener::bind((host, port)).with_context(lack)? };
    pair.denies(Probe::Tcp(listener.local_addr().with_context(lack)?))
}

fn unix(pair: &mut Pair, dir: &str) -> Result<Finding> {
    // Through a descriptor, since a socket's address holds only 107 bytes.
    let dir = pair.stage.path(dir);
    let handle = std::fs::File::open(&dir).context("cannot open the proof's directory")?;
    let _listener = UnixListener::bind(format!("/proc/self/fd/{}/service", handle.as_raw_fd()))
        .context("cannot make a Unix socket")?;
    let found = pair.denies(Probe::Unix(dir.join("service")));
    std::fs::remove_file(dir.join("service")).context("cannot remove a Unix socket")?;
    found
}

fn abstract_socket(pair: &mut Pair) -> Result<Finding> {
    let name = format!("immure-proof-{}", dirs::random_hex(8));
    let _listener = (SocketAddr::from_abstract_name(&name)
        .and_then(|at| UnixListener::bind_addr(&at)))
    .context("cannot make an abstract socket")?;
    pair.denies(Probe::Abstract(name))
}

fn control_socket(pair: &mut Pair) -> Result<Finding> {
    let files = stage::walk(&pair.attempt.dir()?);
    let is_control =
        |path: &std::path::Path| path.file_stem().is_some_and(|stem| stem == "control");
    let socket = files.into_iter().find(|(path, kind)| kind.is_socket() && is_control(path));
    pair.denies(Probe::Unix(
        socket.ok_or_else(|| Error::new("the attempt has no control socket"))?.0,
    ))
}

fn interfaces(pair: &mut Pair) -> Result<Finding> {
    let (devices, vantage) = pair.attempt.proc_file("net/dev")?;
    let names: Vec<&str> =
        devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    // A kernel with tunnel modules puts these in every namespace, down and without addresses.
    let inert = [
        "tunl0", "sit0", "ip6tnl0", "gre0", "gretap0", "erspan0", "ip6gre0", "ip_vti0", "ip6_vti0",
    ];
    let only_loopback = names.iter().filter(|name| !inert.contains(name)).eq(&["lo"]);
    Ok(in_own_namespace(pair, only_loopback, format!("{}, {vantage}", names.join(", "))))
}

fn routes(pair: &mut Pair) -> Result<Finding> {
    let (ipv4, vantage) = pair.attempt.proc_file("net/route")?;
    // The file is absent where the kernel has no IPv6.
    let (ipv6, _) = pair.attempt.proc_file("net/ipv6_route").unwrap_or_default();
    let ipv4 = ipv4.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    let ipv6 = ipv6.lines().filter_map(|line| line.split_whitespace().last());
    let ways_out: BTreeSet<&str> = ipv4.chain(ipv6).filter(|device| *device != "lo").collect();
    let seen =
        if ways_out.is_empty() { "none".to_owned() } else { format!("through {ways_out:?}") };
    Ok(in_own_namespace(pair, ways_out.is_empty(), format!("{seen}, {vantage}")))
}

/// Also requires a network namespace, so that a host which happens to be offline does not pass.
fn in_own_namespace(pair: &Pair, held: bool, observed: String) -> Finding {
    match pair.attempt.has_own("net") {
        true => Finding::holds(held, observed),
        false => Finding::holds(false, format!("the host's own: {observed}")),
    }
}
