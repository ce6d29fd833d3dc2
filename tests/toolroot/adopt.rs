use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::{Site, refuses, succeeds, tamper};

/// `bin/bwrap`, which prints `banner` through a library that it finds by its own search path.
fn site_with_tool(banner: &str) -> Site {
    let site = Site::new();
    fs::write(site.path("lib.c"), format!("const char *banner(void) {{ return {banner:?}; }}"))
        .unwrap();
    let main = "#include <stdio.h>\nconst char *banner(void); int main(void) { puts(banner()); }";
    fs::write(site.path("main.c"), main).unwrap();
    let build = "mkdir bin lib && cc -shared -fPIC lib.c -o lib/libbanner.so.1 \
        && ln -s libbanner.so.1 lib/libbanner.so \
        && cc main.c -o bin/bwrap -Llib -lbanner -Wl,-rpath,\"$PWD/early:$PWD/lib\"";
    succeeds(Command::new("sh").args(["-c", build]).current_dir(site.path("")));
    site
}

fn adopted() -> Site {
    let site = site_with_tool("bubblewrap 0.12.0");
    site.succeeds("adopt bwrap --path bin/bwrap");
    site.succeeds("verify");
    site
}

#[test]
fn adopting_records_the_tool_and_its_libraries_but_not_the_c_library() {
    let site = adopted();
    let record = &site.provenance()["tools"]["bwrap"];
    assert_eq!(record["version"], "0.12.0");
    let files = record["files"].as_array().unwrap();
    assert_eq!(files.len(), 2, "{files:?}");
    for (pin, name) in files.iter().zip(["bin/bwrap", "lib/libbanner.so"]) {
        let sum = succeeds(Command::new("sha256sum").arg(site.path(name)));
        assert_eq!(pin["sha256"], sum[..64]);
    }
}

#[test]
fn one_changed_byte_is_refused_until_the_tool_is_adopted_again() {
    for name in ["bin/bwrap", "lib/libbanner.so"] {
        let site = adopted();
        tamper(&site.path(name));
        site.refuses("verify", &[name, "has changed", "remedy:", "immure toolroot adopt bwrap"]);
        site.succeeds("adopt bwrap --path bin/bwrap");
        site.succeeds("verify");
    }
}

#[test]
fn a_library_link_pointed_elsewhere_or_removed_is_refused() {
    let site = adopted();
    fs::remove_file(site.path("lib/libbanner.so")).unwrap();
    site.refuses("verify", &["cannot read", "libbanner.so"]);
    symlink(site.path("lib.c"), site.path("lib/libbanner.so")).unwrap();
    site.refuses("verify", &["libbanner.so has changed"]);
}

#[test]
fn a_library_added_anywhere_on_the_search_path_is_refused() {
    for added in ["lib/libc.so.6", "early/libbanner.so", "lib/glibc-hwcaps/x86-64-v2/libbanner.so"]
    {
        let site = adopted();
        fs::create_dir_all(site.path(added).parent().unwrap()).unwrap();
        fs::write(site.path(added), "").unwrap();
        site.refuses("verify", &["was added to"]);
    }
}

#[test]
fn a_file_replaced_by_the_same_bytes_holds_and_its_new_identity_is_kept() {
    let site = adopted();
    let before = site.provenance()["tools"]["bwrap"]["files"][0].clone();
    fs::copy(site.path("bin/bwrap"), site.path("bin/new")).unwrap();
    fs::rename(site.path("bin/new"), site.path("bin/bwrap")).unwrap();
    site.succeeds("verify");
    let after = &site.provenance()["tools"]["bwrap"]["files"][0];
    assert_eq!(after["sha256"], before["sha256"]);
    assert_ne!(after["identity"]["ino"], before["identity"]["ino"]);
}

#[test]
fn a_version_in_an_advisorys_range_is_refused() {
    let site = site_with_tool("bubblewrap 0.11.1");
    site.refuses("adopt bwrap --path bin/bwrap", &["CVE-2026-87766", "0.12.0 or newer"]);
    assert!(!site.path("toolroot").exists());
}

#[test]
fn another_program_or_a_missing_one_is_refused() {
    let site = site_with_tool("bubblewrap 0.12.0");
    site.refuses("adopt crun --path bin/bwrap", &["does not run as crun", "bubblewrap 0.12.0"]);
    site.refuses("adopt crun --path absent", &["cannot adopt absent"]);
    site.refuses("adopt crun --path lib", &["not a regular file"]);
    refuses(site.command("adopt bwrap").env("PATH", "bin"), &["not on PATH"]);
    succeeds(site.command("adopt bwrap").env("PATH", site.path("bin")));
}

#[test]
fn an_empty_damaged_or_newer_toolroot_is_refused_with_a_remedy() {
    Site::new().refuses("verify", &["no tool is pinned", "immure toolroot install"]);
    let site = adopted();
    let mut redirected = site.provenance();
    redirected["tools"]["bwrap"]["path"] = "/bin/true".into();
    for (text, phrase) in [
        (redirected.to_string().as_str(), "differs from its pin"),
        ("{\"version\": 1, \"too", "immure toolroot install"),
        ("{\"version\": 2}", "a newer immure"),
    ] {
        fs::write(site.path("toolroot/provenance.json"), text).unwrap();
        site.refuses("verify", &[phrase]);
    }
}

#[test]
fn no_program_of_the_checkout_is_run_to_set_the_tools_up() {
    let site = Site::new();
    let (bin, sign) = (site.path("project/.venv/bin"), site.path("ran"));
    let script = format!("#!/bin/sh\n: > '{}'\n", sign.display());
    let plant = "mkdir -p \"$0\"; printf %s \"$1\" > \"$0/micromamba\"; chmod +x \"$0/micromamba\"";
    succeeds(Command::new("sh").args(["-c", plant]).arg(&bin).arg(script));
    succeeds(Command::new("git").args(["init", "-q"]).arg(site.path("project")));
    let install_from = |dir: &str| {
        let mut install = site.command("install crun");
        refuses(install.current_dir(site.path(dir)).env("PATH", &bin), &[]);
        sign.exists()
    };
    fs::create_dir(site.path("elsewhere")).unwrap();
    assert!(!install_from("project"));
    assert!(install_from("elsewhere"));
}
