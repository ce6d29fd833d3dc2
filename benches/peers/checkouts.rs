//! What the size of a checkout costs, and what work inside does.

use std::fs;
use std::path::Path;

use crate::report::Target::AtMost;
use crate::report::{
    Report,
    Unit::{Bytes, Seconds},
};
use crate::site::{Site, fill, output};
use crate::start::RUN_TRUE;
use crate::timing::{in_turns, time};

pub fn files(site: &Site, report: &mut Report) {
    let files = site.pick(100_000, 2_000);
    let (checkout, copy) = (site.checkout(files), site.directory().join("copy"));
    let run = || time(&mut site.immure(&checkout, &RUN_TRUE));
    let first_run = || {
        output(&mut site.immure(&checkout, &["gc", "--force"]));
        settled(site, run)
    };
    let by_hand = || {
        output(site.command("rm", &checkout).arg("-rf").arg(&copy));
        settled(site, || time(site.command("cp", &checkout).args(["-a", "src"]).arg(&copy)))
    };
    let [first, copied] = in_turns(site.pick(5, 2), [&mut { first_run }, &mut { by_hand }]);
    report.compare(
        Seconds,
        (&format!("a first run in {files} files"), &first),
        ("`cp -a`", &copied),
        AtMost(1.0),
    );

    let mut status = site.command("git", &checkout);
    status.arg("status");
    settled(site, run);
    let [second, status] = in_turns(site.pick(21, 3), [&mut { run }, &mut || time(&mut status)]);
    report.compare(
        Seconds,
        (&format!("a second run in {files} files"), &second),
        ("`git status`", &status),
        AtMost(3.0),
    );
}

/// The disk that kept attempts take, and how long a checkpoint pauses a worker.
pub fn kept(site: &Site, report: &mut Report) {
    let files = site.pick(100_000, 2_000);
    let checkout = site.checkout(files);
    for file in 0..10 {
        output(
            &mut site.immure(
                &checkout,
                &["run", "--", "sh", "-c", &format!("echo >>src/0/0/{file}.js")],
            ),
        );
    }
    let work = format!("the state with ten kept attempts in {files} files");
    report.compare(
        Bytes,
        (&work, &[disk_usage(site, &site.state_of(&checkout))]),
        ("the checkout", &[disk_usage(site, &checkout)]),
        AtMost(1.5),
    );

    output(&mut site.immure(&checkout, &["run", "--detach", "--name", "w", "--", "sleep", "600"]));
    let mut pause = || {
        output(
            &mut site.immure(&checkout, &["exec", "w", "--", "sh", "-c", "echo >>src/0/0/0.js"]),
        );
        let taken: serde_json::Value = serde_json::from_str(&output(
            &mut site.immure(&checkout, &["checkpoint", "w", "--json"]),
        ))
        .unwrap();
        taken["paused_us"].as_f64().unwrap() / 1e6
    };
    let mut status = site.command("git", &checkout);
    status.arg("status");
    let [paused, status] = in_turns(site.pick(11, 3), [&mut pause, &mut || time(&mut status)]);
    output(&mut site.immure(&checkout, &["rm", "--force", "w"]));
    report.compare(
        Seconds,
        ("a checkpoint's pause there", &paused),
        ("`git status`", &status),
        AtMost(1.0),
    );
}

/// So that no turn pays for writing out what the one before left.
fn settled(site: &Site, measure: impl FnOnce() -> f64) -> f64 {
    if site.pick(true, false) {
        output(site.command("sync", &site.directory()).args(["-f", "."]));
    }
    measure()
}

pub fn disk_usage(site: &Site, path: &Path) -> f64 {
    let line = output(site.command("du", "/".as_ref()).arg("-sB1").arg(path));
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn caches(site: &Site, report: &mut Report) {
    let (files, checkout) = (site.pick(50_000, 1_000), site.checkout(100));
    fill(&checkout.join("node_modules"), files);
    output(
        &mut site.immure(&checkout, &["run", "--rm", "--", "test", "-f", "node_modules/0/0/0.js"]),
    );
    let (mut run, mut find) = (site.immure(&checkout, &RUN_TRUE), site.command("find", &checkout));
    find.arg("-ls").stdout(std::process::Stdio::null());
    settled(site, || time(&mut run));
    let [ours, theirs] =
        in_turns(site.pick(21, 3), [&mut || time(&mut run), &mut || time(&mut find)]);
    let work = format!("a second run with {files} files in `node_modules`");
    report.compare(Seconds, (&work, &ours), ("`find -ls`", &theirs), AtMost(3.0));
}

pub fn compile(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    for unit in 0..site.pick(10, 2) {
        let function = |n| {
            format!(
                "int f{unit}_{n}(const char *s) {{ char b[64]; int t = 0; for (size_t i = 0; i < strlen(s); i++) \
                 t += snprintf(b, sizeof b, \"%f\", sqrt(s[i] * {n}.5)) + atoi(b); return t; }}\n"
            )
        };
        let headers =
            ["math", "stdio", "stdlib", "string"].map(|name| format!("#include <{name}.h>\n"));
        let text = headers.concat() + &(0..25).map(function).collect::<String>();
        fs::write(checkout.join(format!("unit{unit}.c")), text).unwrap();
    }
    let build = "cc -O2 -fPIC -c *.c && cc -shared -o all.so *.o && rm all.so *.o";
    let mut inside = site.immure(&checkout, &["run", "--rm", "--", "sh", "-c", build]);
    let mut outside = site.command("sh", &checkout);
    outside.args(["-c", build]);
    let [ours, theirs] =
        in_turns(site.pick(75, 2), [&mut || time(&mut inside), &mut || time(&mut outside)]);
    report.compare(Seconds, ("a compile inside", &ours), ("outside", &theirs), AtMost(1.03));
}
