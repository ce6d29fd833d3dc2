//! An `http` grant inside TLS, against mitmproxy.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::memory::memory;
use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{Report, Unit, median};
use crate::site::Site;
use crate::timing::{Helper, Samples, in_turns};
use crate::{client, server};

pub fn against_mitmproxy(site: &Site, report: &mut Report) {
    let (checkout, dir) = (client::checkout_with_client(site), site.directory());
    let (trusted, policy) = (dir.join("authority.pem"), dir.join("policy.toml"));
    let server = server::start_secure(&trusted);
    std::fs::write(dir.join("key"), "dummy-key-0123456789").unwrap();
    let credential =
        format!("credential = {{ file = {:?}, header = 'x-api-key' }}", dir.join("key"));
    let grant = format!(
        "[[grant]]\nid = 'server'\nkind = 'http'\nurl = 'https://{server}'\nallow = ['GET /*']\n{credential}"
    );
    std::fs::write(&policy, format!("relay.ca = {trusted:?}\n{grant}")).unwrap();

    let proxy = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = [
        format!("confdir={}", dir.display()),
        format!("ssl_verify_upstream_trusted_ca={}", trusted.display()),
        "stream_large_bodies=64k".into(),
        "modify_headers=/~q/x-api-key/dummy-key-0123456789".into(),
    ];
    let mut mitmdump = site.mitmdump(&dir);
    mitmdump
        .args(["--quiet", "--mode", &format!("regular@{proxy}")])
        .args(settings.iter().flat_map(|one| ["--set", one]));
    let mut mitmproxy = mitmdump.stdout(Stdio::null()).spawn().unwrap();
    while TcpStream::connect(proxy).is_err() {
        assert!(mitmproxy.try_wait().unwrap().is_none(), "mitmproxy has ended");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let outside = |trusted| {
        client::start(
            site.command("env", &checkout)
                .env("HTTP_PROXY", format!("http://{proxy}"))
                .env("SSL_CERT_FILE", trusted),
        )
    };
    let (mut direct, mut peer) = (outside(trusted), outside(dir.join("mitmproxy-ca-cert.pem")));
    let mut immure =
        client::start(site.immure(&checkout, &["run", "-q", "--rm", "--policy"]).arg(policy));
    let fetch = |client: &mut Helper, route: &str, size: u64, count: usize| {
        client.ask(&format!("{route} {server} {size} {count}"))
    };

    let size: u64 = site.pick(256 << 20, 16 << 20);
    let rate = |client: &mut Helper, route| size as f64 / fetch(client, route, size, 1)[0];
    let [ours, theirs, bare] = in_turns(
        site.pick(9, 3),
        [&mut || rate(&mut immure, "inspected"), &mut || rate(&mut peer, "inspected"), &mut || {
            rate(&mut direct, "secure")
        }],
    );
    let ours = ("an inspected download", &ours[..]);
    report.compare(Unit::BytesPerSecond, ours, ("mitmproxy", &theirs), AtLeast(5.0));
    report.compare(Unit::BytesPerSecond, ours, ("no proxy", &bare), Target::None);

    let (rounds, count) = site.pick((15, 200), (3, 20));
    let delay = |client: &mut Helper, route| median(&fetch(client, route, 100, count));
    let [ours, theirs, bare] = in_turns(
        rounds,
        [
            &mut || delay(&mut immure, "inspected"),
            &mut || delay(&mut peer, "inspected"),
            &mut || delay(&mut direct, "secure"),
        ],
    );
    let added =
        |times: &[f64]| Samples::from_iter(times.iter().zip(&bare).map(|(time, bare)| time - bare));
    report.compare(
        Unit::Seconds,
        ("an inspected request adds, with its sync", &added(&ours)),
        ("mitmproxy adds", &added(&theirs)),
        AtMost(0.2),
    );

    let total: u64 = site.pick(10 << 30, 160 << 20);
    std::fs::write(format!("/proc/{}/clear_refs", immure.pid()), "5").unwrap();
    let [early, late] = [total / 100, total].map(|size| {
        fetch(&mut immure, "inspected", size, 1);
        [memory(&immure, &["crun"], |process| process.status().unwrap().vmhwm.unwrap_or(0) << 10)]
    });
    report.compare(
        Unit::Bytes,
        (&format!("the peak after an inspected body of {} MiB", total >> 20), &late),
        ("after a hundredth", &early),
        AtMost(1.05),
    );
    mitmproxy.kill().and_then(|()| mitmproxy.wait()).unwrap();
}
