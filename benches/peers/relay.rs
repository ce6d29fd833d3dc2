//! The relay against `srt`'s proxy.

use std::path::PathBuf;

use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, Target, Unit, median};
use crate::site::{Site, output};
use crate::timing::{Helper, Samples, in_turns};
use crate::{client, server};

/// One server, and a client of it in each place.
struct Clients {
    checkout: PathBuf,
    server: String,
    direct: Helper,
    immure: Helper,
    srt: Helper,
}

impl Clients {
    fn start(site: &Site) -> Self {
        let (checkout, server) = (client::checkout_with_client(site), server::start().to_string());
        let policy = site.directory().join("policy.toml");
        let grant = format!(
            "[[grant]]\nid = 'server'\nkind = 'http'\nurl = 'http://{server}'\n\
             url_env = 'SERVER_URL'\nallow = ['GET /*']\n"
        );
        std::fs::write(&policy, grant).unwrap();
        let mut immure =
            site.immure(&checkout, &["run", "-q", "--rm", "--allow", &server, "--policy"]);
        Self {
            direct: client::start(&mut site.command("env", &checkout)),
            immure: client::start(immure.arg(policy)),
            srt: client::start(&mut site.srt(&checkout, &[&server])),
            checkout,
            server,
        }
    }
}

pub fn tunnel(site: &Site, report: &mut Report) {
    let Clients { server, mut direct, mut immure, mut srt, .. } = Clients::start(site);
    let size: u64 = site.pick(512 << 20, 16 << 20);
    let rate = |client: &mut Helper, route| {
        size as f64 / client.ask(&format!("{route} {server} {size} 1"))[0]
    };
    let [ours, theirs, bare] = in_turns(
        site.pick(9, 3),
        [&mut || rate(&mut immure, "tunnel"), &mut || rate(&mut srt, "tunnel"), &mut || {
            rate(&mut direct, "direct")
        }],
    );
    let (unit, ours) = (Unit::BytesPerSecond, ("a tunnel", &ours[..]));
    report.compare(unit, ours, ("`srt`'s proxy", &theirs), AtLeast(4.0));
    report.compare(unit, ours, ("no proxy", &bare), Target::None);
}

pub fn request(site: &Site, report: &mut Report) {
    let Clients { checkout, server, mut direct, mut immure, mut srt } = Clients::start(site);
    let (rounds, count) = site.pick((15, 200), (3, 20));
    let fetch =
        |client: &mut Helper, route: &str| client.ask(&format!("{route} {server} 100 {count}"));
    for (route, work) in
        [("proxy", "a request by the proxy"), ("http", "a request by an `http` grant")]
    {
        let mut each = Vec::new();
        let [whole, theirs, bare] = in_turns(
            rounds,
            [
                &mut || {
                    let taken = fetch(&mut immure, route);
                    each.extend(&taken);
                    median(&taken)
                },
                &mut || median(&fetch(&mut srt, "proxy")),
                &mut || median(&fetch(&mut direct, "direct")),
            ],
        );
        // The last receipts are those of the measured requests, in the same order.
        let receipts = output(&mut site.immure(&checkout, &["receipts", "last", "--json"]));
        let sync = |line: &str| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["sync_us"].as_f64().unwrap()
                / 1e6
        };
        let syncs: Samples = receipts.lines().map(sync).collect();
        let (syncs, each) = (&syncs[syncs.len() - rounds * count..], &each[count..]);
        let unsynced: Samples =
            each.iter().zip(syncs).map(|(whole, sync): (&f64, _)| whole - sync).collect();
        let unsynced: Samples = unsynced.chunks(count).map(median).collect();

        let added = |times: &[f64]| {
            times.iter().zip(&bare).map(|(time, bare)| time - bare).collect::<Samples>()
        };
        let (unit, theirs) = (Unit::Seconds, added(&theirs));
        let peer = ("`srt`'s proxy adds", &theirs[..]);
        report.compare(unit, (&format!("{work} adds"), &added(&unsynced)), peer, AtMost(0.5));
        report.note(unit, "and its receipt's sync", syncs);
        report.compare(unit, ("both together", &added(&whole)), peer, Target::None);
    }
}
