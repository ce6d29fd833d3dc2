use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::{Site, refuses, succeeds, tamper};

#[test]
fn concurrent_installs_fetch_once_and_a_broken_pin_is_mended_by_another() {
    let site = Site::new();
    let start =
        |_| site.command("install crun").stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let outputs = [(); 3].map(start).map(|child| child.unwrap().wait_with_output().unwrap());
    let said: String = outputs.iter().map(|out| String::from_utf8_lossy(&out.stderr)).collect();
    assert!(outputs.iter().all(|output| output.status.success()), "{said}");
    assert_eq!(said.matches("installing crun").count(), 1, "{said}");
    assert!(site.succeeds("verify").contains("CVE-2026-47766"));

    tamper(&site.path("toolroot/crun/lib/libcrun.so.0"));
    site.refuses("verify", &["libcrun.so.0 has changed", "immure toolroot install crun"]);
    site.succeeds("install crun");
    site.succeeds("verify");
}

#[test]
fn a_toolroot_serves_a_user_who_cannot_write_it_and_a_copy_is_checked_too() {
    let site = Site::new();
    site.succeeds("install crun");

    let immure = site.path("immure");
    succeeds(Command::new("cp").arg(env!("CARGO_BIN_EXE_immure")).arg(&immure));
    let verify = |toolroot| {
        let mut command = Command::new(&immure);
        command.args(["toolroot", "verify"]).env("IMMURE_TOOLROOT", site.path(toolroot));
        command
    };
    // This changes every identity, so the reader also fails to store the new ones.
    succeeds(Command::new("chmod").args(["-R", "a+rX,a-w"]).arg(site.path("")));
    let mut reader = verify("toolroot");
    if rustix::process::geteuid().is_root() {
        reader.uid(65534).gid(65534);
    }
    succeeds(&mut reader);
    succeeds(Command::new("chmod").args(["-R", "u+w"]).arg(site.path("")));

    succeeds(Command::new("cp").arg("-a").args([site.path("toolroot"), site.path("copy")]));
    assert!(succeeds(&mut verify("copy")).contains("copy/crun/bin/crun"));
    tamper(&site.path("copy/crun/bin/crun"));
    refuses(&mut verify("copy"), &["copy/crun/bin/crun has changed"]);
}

#[test]
fn a_failed_download_or_another_package_leaves_no_tool_behind() {
    let other_package = "for word; do case $word in /*) prefix=$word;; esac; done
        /bin/mkdir -p $prefix/conda-meta
        echo '{\"sha256\": \"00\"}' > $prefix/conda-meta/crun-1.27-h528521a_0.json";
    for (script, phrase) in
        [(other_package, "not the locked one"), ("echo no route >&2; exit 1", "no route")]
    {
        let site = Site::new();
        fs::write(site.path("conda"), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(site.path("conda"), fs::Permissions::from_mode(0o755)).unwrap();
        refuses(site.command("install crun").env("PATH", site.path("")), &[phrase, "remedy:"]);
        assert!(!site.path("toolroot/crun").exists());
        site.refuses("verify", &["no tool is pinned"]);
    }
}

#[test]
fn what_cannot_be_installed_names_the_command_that_helps() {
    let site = Site::new();
    refuses(site.command("install").env("PATH", ""), &["micromamba", "immure toolroot adopt crun"]);
    site.refuses("install bwrap", &["immure toolroot adopt bwrap"]);
    assert!(!site.path("toolroot").exists());
}
