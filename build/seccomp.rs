use std::path::Path;

pub fn compile(_out: &Path) {
    println!("cargo::rerun-if-changed=build");
}
