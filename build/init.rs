//! Builds `src/init/main.rs` as a static executable of its own.
//!
//! Cargo cannot link one target of a package statically and embed it in another, so rustc is
//! called directly. That is why init uses the standard library alone.

use std::env;
use std::path::Path;
use std::process::Command;

pub fn compile(out: &Path) {
    println!("cargo::rerun-if-changed=src/init");
    let executable = out.join("init");
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args(["src/init/main.rs", "--edition=2024", "--crate-name=init", "--cap-lints=allow"]);
    rustc.args(["--target", &env::var("TARGET").expect("cargo sets TARGET")]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ccodegen-units=1"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    if env::var("PROFILE").as_deref() == Ok("release") {
        rustc.arg("-Clto");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.arg("-o").arg(&executable).status().expect("rustc starts");
    assert!(
        status.success(),
        "cannot build the static init; it needs the static C library \
         (libc6-dev on Debian and Ubuntu, glibc-static on Fedora)"
    );

    let bytes = std::fs::read(&executable).expect("rustc wrote init");
    let digest = <sha2::Sha256 as sha2::Digest>::digest(&bytes);
    let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    println!("cargo::rustc-env=IMMURE_INIT_SHA256={hex}");
}
