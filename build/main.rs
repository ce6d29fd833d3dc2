//! Compiles what immure embeds: the seccomp programs and the static init.

mod init;
mod seccomp;

use std::path::PathBuf;

fn main() {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    seccomp::compile(&out);
    init::compile(&out);
}
