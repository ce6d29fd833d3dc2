//! A host with many processes, and a store with many attempts.

use std::fs;
use std::io::{PipeReader, PipeWriter};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::report::Target::AtMost;
use crate::report::{Report, Unit::Seconds};
use crate::site::{Site, output};
use crate::timing::{Helper, in_turns, time};

pub fn settle(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    let mut stop = || {
        let mut live =
            Helper::start(&mut site.immure(&checkout, &["run", "-q", "--rm", "--", "cat"]));
        live.ask("0");
        time(&mut site.immure(&checkout, &["stop", "last"]))
    };
    let sizes = site.pick([500, 5_000], [20, 200]);
    let [[few, _], [many, listing]] = sizes.map(|size| {
        let _crowd = Crowd::gather(size);
        in_turns(site.pick(21, 3), [&mut stop, &mut || ps_ax(site, &checkout)])
    });
    let work = (&format!("`stop` among {} processes", sizes[1])[..], &many[..]);
    report.compare(Seconds, work, ("`ps ax`", &listing), AtMost(1.0));
    report.compare(Seconds, work, (&format!("among {}", sizes[0]), &few), AtMost(10.0));
}

pub fn ps(site: &Site, report: &mut Report) {
    let sizes = site.pick([1_000, 10_000], [20, 200]);
    let [mut small, mut large] = sizes.map(|size| {
        let checkout = site.checkout(1);
        store_attempts(site, &checkout, size);
        let mut ps = site.immure(&checkout, &["ps", "--all"]);
        assert_eq!(output(&mut ps).lines().count(), size + 1, "a head and a line for each");
        ps
    });
    let (_crowd, cwd) = (Crowd::gather(sizes[1]), site.directory());
    let [few, many, listing] = in_turns(
        site.pick(21, 3),
        [&mut || time(&mut small), &mut || time(&mut large), &mut || ps_ax(site, &cwd)],
    );
    let work = (&format!("`ps --all` of {} attempts", sizes[1])[..], &many[..]);
    report.compare(Seconds, work, ("`ps ax` of as many", &listing), AtMost(1.0));
    report.compare(Seconds, work, (&format!("of {}", sizes[0]), &few), AtMost(10.0));
}

fn ps_ax(site: &Site, cwd: &Path) -> f64 {
    time(site.command("ps", cwd).arg("ax"))
}

/// One real attempt, and copies of its record and its marker under other ids.
fn store_attempts(site: &Site, checkout: &Path, count: usize) {
    output(&mut site.immure(checkout, &["run", "--", "/bin/true"]));
    let [attempts, done] = ["attempts", "done"].map(|name| site.state_of(checkout).join(name));
    let only = |dir| {
        fs::read_dir(dir).unwrap().next().unwrap().unwrap().file_name().into_string().unwrap()
    };
    let (id, marker) = (only(&attempts), only(&done));
    let record = fs::read_to_string(attempts.join(&id).join("evidence.json")).unwrap();
    for copy in (1..count).map(|number| format!("{number:012x}")) {
        fs::create_dir(attempts.join(&copy)).unwrap();
        fs::write(attempts.join(&copy).join("evidence.json"), record.replace(&id, &copy)).unwrap();
        fs::write(done.join(marker.replace(&id, &copy)), "").unwrap();
    }
}

/// Idle processes. They read one pipe, so they end when this does, however it does.
struct Crowd {
    members: Vec<Child>,
    lifeline: Option<PipeWriter>,
}

impl Crowd {
    fn gather(size: usize) -> Self {
        let (input, lifeline) = std::io::pipe().unwrap();
        let member = |input: &PipeReader| {
            Command::new("cat").stdin(input.try_clone()?).stdout(Stdio::null()).spawn()
        };
        let members = (0..size).map(|_| member(&input)).collect::<Result<_, _>>();
        Self { members: members.expect("raise `ulimit -u`"), lifeline: Some(lifeline) }
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        drop(self.lifeline.take());
        for member in &mut self.members {
            let _ = member.wait();
        }
    }
}
