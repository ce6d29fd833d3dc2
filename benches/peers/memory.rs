//! The resident memory of the processes around a worker.

use procfs::process::{Process, Stat, Status};

use crate::report::Target::{self, AtMost};
use crate::report::{Report, Unit::Bytes};
use crate::site::Site;
use crate::timing::Helper;
use crate::{client, server};

/// Moves that many bytes through an attempt.
type Stream<'a> = &'a dyn Fn(&mut Helper, usize);

const ALLOWED: f64 = (12 << 20) as f64;

pub fn idle_and_streaming(site: &Site, report: &mut Report) {
    let (checkout, server) = (client::checkout_with_client(site), server::start().to_string());
    let mut immure =
        client::start(&mut site.immure(&checkout, &["run", "-q", "--rm", "--allow", &server]));
    let srt = client::start(&mut site.srt(&checkout, &[&server]));
    // The supervisor first measures the home after ten seconds, which maps more of its code.
    std::thread::sleep(std::time::Duration::from_secs(site.pick(12, 1)));
    let resident = |status: &Status| status.vmrss;
    let idle = [memory(&immure, &["crun"], resident)];
    report.compare(Bytes, ("an idle attempt", &idle), ("the budget", &[ALLOWED]), AtMost(1.0));
    let [ours, theirs] = [&immure, &srt].map(|sandbox| [memory(sandbox, &[], resident)]);
    report.compare(Bytes, ("the same with its engine", &ours), ("`srt`", &theirs), Target::None);

    let total: usize = site.pick(10 << 30, 160 << 20);
    let print = |immure: &mut Helper, size| {
        immure.tell(&format!("print {size}"));
        client::skip(&mut immure.answers, size);
    };
    let download =
        |immure: &mut Helper, size| drop(immure.ask(&format!("tunnel {server} {size} 1")));
    let streams: [(_, Stream); 2] = [("of output", &print), ("in a tunnel", &download)];
    for (what, stream) in streams {
        // Resets the supervisor's peak, so that an earlier one hides no growth.
        std::fs::write(format!("/proc/{}/clear_refs", immure.pid()), "5").unwrap();
        let [early, late] = [total / 100, total - total / 100].map(|size| {
            stream(&mut immure, size);
            [memory(&immure, &["crun"], |status| status.vmhwm)]
        });
        let work = format!("the peak after {} MiB {what}", total >> 20);
        report.compare(Bytes, (&work, &late), ("after a hundredth", &early), AtMost(1.05));
    }
}

/// The sum over a sandbox's process and its descendants, but for the worker and those named.
fn memory(sandbox: &Helper, except: &[&str], kibibytes: fn(&Status) -> Option<u64>) -> f64 {
    let all: Vec<Stat> =
        procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok()).collect();
    let (mut unseen, mut sum) = (vec![sandbox.pid()], 0);
    while let Some(pid) = unseen.pop() {
        unseen.extend(all.iter().filter(|stat| stat.ppid == pid).map(|stat| stat.pid));
        let status = Process::new(pid).and_then(|process| process.status()).unwrap();
        if status.name != "client" && !except.contains(&status.name.as_str()) {
            sum += kibibytes(&status).unwrap_or(0);
        }
    }
    (sum << 10) as f64
}
