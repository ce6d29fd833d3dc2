//! The memory of the processes around a worker.

use procfs::process::{Process, Stat};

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
    let start =
        || client::start(&mut site.immure(&checkout, &["run", "-q", "--rm", "--allow", &server]));
    let count = site.pick(50, 3);
    let ours = idle_share(site, count, &start);
    let theirs = idle_share(site, count, &|| client::start(&mut site.srt(&checkout, &[&server])));
    let work = format!("an idle attempt among {count}");
    report.compare(Bytes, (&work, &[ours]), ("`srt`", &[theirs]), Target::None);
    report.compare(Bytes, (&work, &[ours]), ("the budget", &[ALLOWED]), AtMost(1.0));

    let mut immure = start();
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
            [memory(&immure, &["crun"], |process| {
                process.status().unwrap().vmhwm.unwrap_or(0) << 10
            })]
        });
        let work = format!("the peak after {} MiB {what}", total >> 20);
        report.compare(Bytes, (&work, &late), ("after a hundredth", &early), AtMost(1.05));
    }
}

/// The mean proportional set size of `count` idle sandboxes, with their engines. Each page counts
/// once, divided among the processes that share it.
fn idle_share(site: &Site, count: usize, start: &dyn Fn() -> Helper) -> f64 {
    let sandboxes: Vec<_> = (0..count).map(|_| start()).collect();
    // The supervisor first measures the home after ten seconds, which maps more of its code.
    std::thread::sleep(std::time::Duration::from_secs(site.pick(12, 1)));
    let pss = |process: &Process| {
        let rollup = process.smaps_rollup().unwrap().memory_map_rollup;
        rollup.iter().map(|map| map.extension.map["Pss"]).sum()
    };
    sandboxes.iter().map(|sandbox| memory(sandbox, &[], pss)).sum::<f64>() / count as f64
}

/// The sum over a sandbox's process and its descendants, but for the worker and those named.
pub fn memory(sandbox: &Helper, except: &[&str], bytes: fn(&Process) -> u64) -> f64 {
    let all: Vec<Stat> =
        procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok()).collect();
    let (mut unseen, mut sum) = (vec![sandbox.pid()], 0);
    while let Some(pid) = unseen.pop() {
        unseen.extend(all.iter().filter(|stat| stat.ppid == pid).map(|stat| stat.pid));
        let process = Process::new(pid).unwrap();
        let name = process.stat().unwrap().comm;
        if name != "client" && !except.contains(&name.as_str()) {
            sum += bytes(&process);
        }
    }
    sum as f64
}
