//! The bubblewrap engine, which turns a plan into arguments. The user cannot add any.

use std::ffi::OsString;
use std::path::Path;

use super::driver::Engine;
use super::tools::Tools;
use crate::base::Result;
use crate::init::wire::{Program, Step};
use crate::plan::{Capabilities, HOSTNAME, INIT, INNER_ID, MountKind, Plan, oci, stage};
use crate::record::Tool;

pub struct Bwrap;

impl Engine for Bwrap {
    fn capabilities(&self) -> Capabilities {
        Capabilities { tools: &[Tool::Bwrap], init_installs_filter: true, ..Capabilities::OCI }
    }

    fn steps(&self, plan: &Plan, tools: &Tools) -> Result<Vec<Step>> {
        let mut argv: Vec<OsString> = vec![tools.path(Tool::Bwrap)?.into()];
        let mut add = |words: &str, paths: &[&Path]| {
            argv.extend(words.split_whitespace().map(Into::into));
            argv.extend(paths.iter().map(Into::into));
        };
        add(
            "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup",
            &[],
        );
        add(&format!("--uid {INNER_ID} --gid {INNER_ID} --hostname {HOSTNAME}"), &[]);
        let bind = if plan.rootfs.upper.is_some() { "--bind" } else { "--ro-bind" };
        add(
            &format!("--as-pid-1 --cap-drop ALL --clearenv --chdir / {bind}"),
            &[stage::ROOT.as_ref(), "/".as_ref()],
        );
        for (index, mount) in plan.mounts.iter().enumerate() {
            let (source, target) = (stage::source(index, mount), mount.target.as_path());
            match mount.kind {
                MountKind::Proc => add("--proc", &[target]),
                MountKind::Dev => add("--dev", &[target]),
                // It comes with `--dev`.
                MountKind::Devpts => {}
                MountKind::Tmpfs { size } => {
                    add(&format!("--perms 1777 --size {size} --tmpfs"), &[target])
                }
                _ if mount.writable() => add("--bind", &[&source, target]),
                _ => add("--ro-bind", &[&source, target]),
            }
        }
        for masked in oci::MASKED.map(Path::new) {
            if masked.is_dir() {
                add("--ro-bind", &[stage::EMPTY_DIRECTORY.as_ref(), masked]);
            } else if masked.exists() {
                add("--dev-bind /dev/null", &[masked]);
            }
        }
        // Its /dev has no size, so nothing may be written there.
        add("--remount-ro /dev --", &[INIT.as_ref(), "pid1".as_ref()]);

        let mut steps = tools.staged(plan);
        steps.push(Step::Exec { program: Program { argv, env: Vec::new(), cwd: "/".into() } });
        Ok(steps)
    }
}
