//! What an image costs: to start, and on the disk.

use std::fs;

use crate::checkouts::disk_usage;
use crate::report::Target::AtMost;
use crate::report::{Report, Unit};
use crate::site::{Site, output};
use crate::start::{Podman, RUN_TRUE};
use crate::timing::{Helper, in_turns, time};

/// The tag in the archive of `tests/images/fixtures`.
const NAME: &str = "localhost/debian:test";
const WORK: &str = "a run on a writable image";

pub fn start_and_layer(site: &Site, report: &mut Report) {
    let checkout = site.checkout(100);
    output(site.immure(&checkout, &["build", "--image"]).arg(site.image()));
    let mut on_image = site
        .immure(&checkout, &["run", "--rm", "--image", NAME, "--writable-root", "--", "/bin/true"]);
    let mut on_host = site.immure(&checkout, &RUN_TRUE);
    let [ours, theirs] =
        in_turns(site.pick(200, 5), [&mut || time(&mut on_image), &mut || time(&mut on_host)]);
    report.compare(Unit::Seconds, (WORK, &ours), ("on the host's root", &theirs), AtMost(1.3));

    let podman = Podman::new(site, "overlay");
    Helper::start(podman.command().args(["load", "-qi"]).arg(site.image())).ask("");
    let mut podman = Helper::start(podman.run().args([NAME, "/bin/true"]));
    let [ours, theirs] =
        in_turns(site.pick(40, 3), [&mut || time(&mut on_image), &mut || podman.ask("")[0]]);
    report.compare(Unit::Seconds, (WORK, &ours), ("`podman run --rm`", &theirs), AtMost(0.3));

    let (images, added) = (site.state_of(&checkout).join("images"), checkout.join("added"));
    fs::write(&added, vec![1; 10 << 20]).unwrap();
    fs::write(checkout.join("Dockerfile"), format!("FROM {NAME}\nCOPY added /\n")).unwrap();
    let before = disk_usage(site, &images);
    output(&mut site.immure(&checkout, &["build"]));
    report.compare(
        Unit::Bytes,
        ("an image that adds one file", &[disk_usage(site, &images) - before]),
        ("that file", &[disk_usage(site, &added)]),
        AtMost(1.05),
    );
}
