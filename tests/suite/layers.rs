//! The layers of `docs/architecture.md`, which `layers.py` checks.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Ran, Run};

fn check(src: &Path) -> Ran {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("tests/suite/layers.py"));
    command.arg(src).arg(root.join("docs/architecture.md")).run()
}

fn check_files(files: &[(&str, &str)]) -> Ran {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = src.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    check(src.path())
}

#[test(anywhere)]
fn the_source_keeps_to_its_layers() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).exits(0);
}

#[test(anywhere)]
fn an_import_of_a_higher_layer_fails_however_it_is_written() {
    for text in
        ["use crate::cli::{Thing};", "fn f() { super::cli::run() }", "use crate::cli::Thing as T;"]
    {
        let ran = check_files(&[("base/mod.rs", text), ("cli/mod.rs", "pub struct Thing;")]);
        ran.exits(1).says("base imports cli, against the layers");
    }
    check_files(&[("cli/mod.rs", "use crate::base::Thing;"), ("base/mod.rs", "")]).exits(0);
    let ran =
        check_files(&[("relay/mod.rs", "use crate::workspace::Thing;"), ("workspace/mod.rs", "")]);
    ran.exits(1).says("relay imports workspace");
    check_files(&[("extra/mod.rs", "")]).exits(1).says("extra is in no layer");
}

#[test(anywhere)]
fn a_circle_of_files_fails_even_through_a_re_export() {
    let ran = check_files(&[
        ("plan/mod.rs", "pub use self::b::B;"),
        ("plan/a.rs", "use super::B; pub struct A(B);"),
        ("plan/b.rs", "use super::a::A; pub struct B(A);"),
    ]);
    ran.exits(1).says("plan::a -> plan::b");
}

#[test(anywhere)]
fn only_a_front_end_reads_the_environment() {
    let text = "fn f() { std::env::var_os(\"HOME\"); }";
    check_files(&[("store/mod.rs", text)]).exits(1).says("store reads the process's environment");
    check_files(&[("cli/mod.rs", text)]).exits(0);
}
