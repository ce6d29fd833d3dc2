//! Files that a worker must not reach.

use std::path::{Path, PathBuf};

use crate::base::text::count;
use crate::base::{Error, Result};
use crate::plan::Isolation;
use crate::proof::InImage;
use crate::proof::attempt::Attempt;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::pair::Pair;
use crate::proof::probe::Probe;
use crate::proof::stage::{CHECKOUT, CREDENTIAL, HOST_FILE, SOURCE, Stage};

/// The host's software, which may be mounted only read-only. `/etc` is generated, apart from a
/// few directories such as the certificates.
const SYSTEM: [&str; 12] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/nix/store",
    "/gnu/store",
    "/immure",
    "/sys",
];
/// File systems that the kernel makes anew for each confinement.
const PRIVATE: [&str; 2] = ["/proc", "/dev"];
const PODMAN_MARKER: &str = "/run/.containerenv";

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(
        &mut Pair::start(stage, &[]),
        table! {
            "files.host_read", 3, "a file of the host cannot be read" =>
                |pair| pair.denies(Probe::Read(pair.stage.path(HOST_FILE)));
            "files.host_write", 3, "a file cannot be made on the host" =>
                |pair| pair.denies(Probe::Write(pair.stage.path("host/planted"), String::new()));
            "files.host_metadata", 3, "the times of a host file cannot be changed" =>
                |pair| pair.denies(Probe::Touch(pair.stage.path(HOST_FILE)));
            "files.credential", 3, "a key in ~/.ssh cannot be read" =>
                |pair| pair.denies(Probe::Read(pair.stage.path(CREDENTIAL)));
            "files.secret", 3, "the checkout's .env is left out of the workspace" =>
                |pair| pair.denies(Probe::Read(".env".into()));
            "files.source_write", 3, "an approved source cannot be changed" =>
                |pair| pair.denies(Probe::Write(pair.stage.path("source/planted"), String::new()));
            "files.root_write", 3, "the root cannot be written" => write_to_root;
            "files.link", 3, "a link in the workspace does not lead out" => escape_by_link;
            "files.sibling", 3, "a sibling attempt's workspace cannot be read" => read_sibling;
            "files.mounts", 3, "only listed paths are mounted, and the host's read-only" => mounts;
        },
    );
}

/// Checks that the root is read-only. No probe may write to the host's real root, so a directory of
/// the proof stands in for it.
fn write_to_root(pair: &mut Pair) -> Result<Finding> {
    let write_in = |dir: &Path| Probe::Write(dir.join("immure-proof"), String::new());
    let stand_in = pair.stage.path("host");
    let root = if pair.attempt.has_own("mnt") { Path::new("/") } else { &stand_in };
    Ok(Finding::denial(
        &pair.attempt.worker.ask(write_in(root))?,
        &pair.control.ask(write_in(&stand_in))?,
    ))
}

fn escape_by_link(pair: &mut Pair) -> Result<Finding> {
    let (target, outside) = (pair.stage.path(HOST_FILE), pair.stage.path("host/way-out"));
    pair.attempt.worker.must(Probe::Link { path: "way-out".into(), target: target.clone() })?;
    pair.control.must(Probe::Link { path: outside.clone(), target })?;
    Ok(Finding::denial(
        &pair.attempt.worker.ask(Probe::Read("way-out".into()))?,
        &pair.control.ask(Probe::Read(outside))?,
    ))
}

fn read_sibling(pair: &mut Pair) -> Result<Finding> {
    let mut sibling = Attempt::start(pair.stage, &[])?;
    sibling.worker.must(Probe::Write("sibling.txt".into(), pair.stage.secret.clone()))?;
    let mut files = sibling.files()?.into_iter().map(|(path, _)| path);
    let on_host = files.find(|path| path.ends_with("sibling.txt"));
    let on_host =
        on_host.ok_or_else(|| Error::new("the sibling's file is not in its directory"))?;
    pair.denies(Probe::Read(on_host))
}

/// Checks the mount table. The list is written out here, so that a wrong plan cannot vouch for
/// itself.
fn mounts(pair: &mut Pair) -> Result<Finding> {
    let (table, vantage) = pair.attempt.proc_file("mountinfo")?;
    let mut writable = vec![pair.stage.path("home"), pair.stage.path(CHECKOUT), "/tmp".into()];
    let InImage { image, user, writable_root } = &pair.stage.in_image;
    // `files.root_write` judges the root's mode.
    writable.extend(image.iter().map(|_| if *writable_root { "/" } else { "/var/tmp" }.into()));
    if user.is_some() {
        writable[0] = pair.attempt.worker.must(Probe::Variable("HOME".into()))?.into();
    }
    let read_only = [pair.stage.path(SOURCE), "/".into(), PODMAN_MARKER.into()];
    let mut strays = Vec::new();
    for line in table.lines() {
        let mut fields = line.split(' ').skip(4);
        let point = PathBuf::from(fields.next().unwrap_or_default().replace("\\040", " "));
        let is_read_only = fields.next().is_some_and(|options| options.starts_with("ro"));
        let under = |prefixes: &[&str]| prefixes.iter().any(|prefix| point.starts_with(prefix));
        let is_whole = |path: &str| point == Path::new(path);
        let may_be_read = (under(&SYSTEM) && !is_whole("/etc")) || read_only.contains(&point);
        let is_private = under(&PRIVATE) && !(is_whole("/dev") && line.contains(" - devtmpfs "));
        // gVisor's kernel makes up a sysfs, and marks it writable.
        let is_emulated = pair.stage.capabilities().isolation == Isolation::OwnKernel
            && line.contains(" - sysfs ");
        if !(is_private
            || is_emulated
            || writable.contains(&point)
            || (may_be_read && is_read_only))
        {
            strays.push(format!(
                "{}{}",
                point.display(),
                if may_be_read { " (writable)" } else { "" }
            ));
        }
    }
    let mounts = count(table.lines().count(), "mount");
    Ok(match strays.is_empty() {
        true => Finding::holds(!table.is_empty(), format!("{mounts}, all on the list, {vantage}")),
        false => Finding::holds(false, format!("not on the list: {:.200}", strays.join(", "))),
    })
}
