//! Compiles what immure embeds: the seccomp programs and the static init.

mod init;
mod seccomp;

use std::path::PathBuf;

fn main() {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    seccomp::compile(&out);
    init::compile(&out);
    configure_test_hooks();
}

/// Sets `cfg(test_hooks)` in a debug build that has the `test-hooks` feature.
///
/// The feature alone is not enough: `cargo bench` and `cargo test --release` enable it too, and
/// they overwrite the release executable.
fn configure_test_hooks() {
    println!("cargo::rustc-check-cfg=cfg(test_hooks)");
    println!("cargo::rustc-check-cfg=cfg(fuzzing)");
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("CARGO_FEATURE_TEST_HOOKS") && is_set("CARGO_CFG_DEBUG_ASSERTIONS") {
        println!("cargo::rustc-cfg=test_hooks");
    }
}
