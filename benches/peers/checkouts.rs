//! What the size of a checkout costs, and what work inside does.

use std::fs;
use std::path::Path;

use crate::report::Target::AtMost;
use crate::report::{Report, Unit::Seconds};
use crate::site::{Site, fill, output};
use crate::start::RUN_TRUE;
use crate::timing::{in_turns, time};

pub fn files(site: &Site, report: &mut Report) {
    let sizes = site.pick([10_000, 100_000], [200, 2_000]);
    let [small, large] = sizes.map(|files| site.checkout(files));
    let copy = site.directory().join("copy");
    let immure = |checkout: &Path| settled(site, || time(&mut site.immure(checkout, &RUN_TRUE)));
    let by_hand = |checkout: &Path| {
        settled(site, || {
            time(site.command("cp", checkout).args(["-a", "src"]).arg(&copy))
                + time(site.command("rm", checkout).arg("-r").arg(&copy))
        })
    };
    let [few, few_by_hand, many, many_by_hand] = in_turns(
        site.pick(11, 3),
        [&mut || immure(&small), &mut || by_hand(&small), &mut || immure(&large), &mut || {
            by_hand(&large)
        }],
    );
    let [small, large] = sizes.map(|files| format!("a run in {files} files"));
    let peer = "`cp -a` and `rm -r`";
    report.compare(Seconds, (&small, &few), (peer, &few_by_hand), AtMost(0.8));
    report.compare(Seconds, (&large, &many), (peer, &many_by_hand), AtMost(0.8));
    report.compare(Seconds, (&large, &many), (&small, &few), AtMost(10.0));
}

/// So that no turn pays for writing out what the one before left.
fn settled(site: &Site, measure: impl FnOnce() -> f64) -> f64 {
    if site.pick(true, false) {
        output(site.command("sync", &site.directory()).args(["-f", "."]));
    }
    measure()
}

pub fn caches(site: &Site, report: &mut Report) {
    let sizes = site.pick([5_000, 50_000], [100, 1_000]);
    let [mut small, mut large] = sizes.map(|files| {
        let checkout = site.checkout(100);
        fill(&checkout.join("node_modules"), files);
        output(
            &mut site
                .immure(&checkout, &["run", "--rm", "--", "test", "-f", "node_modules/0/0/0.js"]),
        );
        site.immure(&checkout, &RUN_TRUE)
    });
    let [few, many] =
        in_turns(site.pick(100, 5), [&mut || time(&mut small), &mut || time(&mut large)]);
    let work = format!("a run with {} files in `node_modules`", sizes[1]);
    report.compare(Seconds, (&work, &many), (&format!("with {}", sizes[0]), &few), AtMost(1.0));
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
