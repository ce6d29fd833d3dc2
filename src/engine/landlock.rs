//! Landlock and seccomp, for hosts that forbid user namespaces.
//!
//! The rules are made here, and each of init's children applies them before it reaches the gate.
//! Init itself stays outside, where the worker can neither trace nor, from ABI 6, signal it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};

use super::direct;
use super::driver::Engine;
use super::tools::{Tools, closed_ancestor};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::host;
use crate::init::wire::{Idmap, Step};
use crate::plan::{Capabilities, Isolation, MountKind, Plan, Role};
use crate::policy::Axis;

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub struct Landlock;

impl Engine for Landlock {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            isolation: Isolation::Shared,
            axes: &[Axis::Filesystem, Axis::Privileges, Axis::Syscalls],
            // The kernel does not show a process's Landlock rules to another.
            reported_axes: &[Axis::Filesystem],
            init_installs_filter: true,
            ..Capabilities::OCI
        }
    }

    fn steps(&self, plan: &Plan, _: &Tools) -> Result<Vec<Step>> {
        abi()?;
        let mut steps = if plan.user.stands_in { stand_in_for_root(plan) } else { Vec::new() };
        steps.push(direct::become_holder(plan)?);
        Ok(steps)
    }

    fn ruleset(&self, plan: &Plan, ports: &[u16]) -> Result<Option<OwnedFd>> {
        let made = ruleset(plan, ports, abi()?).map_err(|cause| {
            ErrorKind::Unsupported.error("cannot make the Landlock rules").because(cause)
        })?;
        Option::from(made)
            .map(Some)
            .ok_or_else(|| ErrorKind::Unsupported.error("the kernel made no Landlock rules"))
    }

    fn gaps(&self, _: &Plan) -> Vec<String> {
        let abi = abi().unwrap_or(ABI::Unsupported);
        let always = [
            "the worker sees the host's processes and their command lines",
            "the worker can see whether any path exists, and change the mode, times and attributes of your files",
            "the worker can listen on a port that the kernel picks, on every interface",
        ];
        let network = match abi >= ABI::V4 {
            true => {
                "Landlock matches TCP by port alone, so the relay's port numbers are open on every host"
            }
            false => "this kernel's Landlock cannot restrict TCP",
        };
        let signals = (abi < ABI::V6).then_some("this kernel's Landlock cannot keep signals from your other processes, immure's included");
        always.into_iter().chain([network]).chain(signals).map(Into::into).collect()
    }
}

/// The newest ABI that the kernel has and that immure knows. Below 3, any file can be truncated.
fn abi() -> Result<ABI> {
    let has = |abi: &ABI| handling(*abi).is_ok();
    [ABI::V6, ABI::V5, ABI::V4, ABI::V3].into_iter().find(has).ok_or_else(|| {
        ErrorKind::Unsupported
            .error("this kernel's Landlock is missing or too old")
            .because("the landlock engine needs ABI 3, from Linux 6.2")
            .remedy("boot a newer kernel with `landlock` in its `lsm=` list, or use another engine")
    })
}

fn handling(abi: ABI) -> Result<Ruleset, landlock::RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V4 {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if abi >= ABI::V6 { ruleset.scope(Scope::from_all(abi)) } else { Ok(ruleset) }
}

fn ruleset(plan: &Plan, ports: &[u16], abi: ABI) -> Result<RulesetCreated> {
    let mut rules = handling(abi).and_then(Ruleset::create).context("the kernel refused them")?;
    let read = AccessFs::from_read(abi);
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let masks = plan.mounts.iter().filter(|mount| mount.kind == MountKind::Mask);
    let masks: Vec<_> = masks.map(|mount| host::resolve(&mount.target)).collect();
    for mount in &plan.mounts {
        if let Some(source) = mount.source() {
            allow(&mut rules, source, if mount.writable() { write } else { read }, &masks, abi)?;
        }
    }
    DEVICES.iter().try_for_each(|device| allow(&mut rules, device.as_ref(), write, &[], abi))?;
    allow(&mut rules, "/proc".as_ref(), read, &[], abi)?;
    for port in ports.iter().filter(|_| abi >= ABI::V4) {
        (&mut rules)
            .add_rule(NetPort::new(*port, AccessNet::ConnectTcp))
            .context("cannot allow a port")?;
    }
    Ok(rules)
}

/// Allows access below `path`. A rule covers a whole tree, so one that holds a masked file is
/// allowed entry by entry.
fn allow(
    rules: &mut RulesetCreated,
    path: &Path,
    access: BitFlags<AccessFs>,
    masks: &[PathBuf],
    abi: ABI,
) -> Result<()> {
    if masks.iter().any(|mask| mask.starts_with(path)) {
        let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        return entries
            .filter(|entry| !entry.is_symlink())
            .try_for_each(|entry| allow(rules, &entry, access, masks, abi));
    }
    // What cannot be opened is not allowed, which is the safe side.
    let Ok(opened) =
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(File::from)
    else {
        return Ok(());
    };
    let access = if opened.metadata().is_ok_and(|found| found.is_dir()) {
        access
    } else {
        access & AccessFs::from_file(abi)
    };
    rules
        .add_rule(PathBeneath::new(opened, access))
        .map(drop)
        .with_context(|| format!("cannot allow {}", path.display()))
}

/// The steps that let an unused uid work in root's place. In a new mount namespace, each source is
/// idmapped where it is, and the directories above it that others cannot enter are covered.
fn stand_in_for_root(plan: &Plan) -> Vec<Step> {
    let mut sources: Vec<_> = (plan.mounts.iter().filter(|mount| mount.role != Role::System))
        .filter_map(|mount| Some((mount.source()?, mount.writable())))
        .collect();
    sources.sort_unstable();
    let (mut pins, mut mounts, id) = (Vec::new(), vec![Step::EnterMounts], plan.user.uid);
    for (index, (path, writable)) in sources.iter().copied().enumerate() {
        let is_shown = sources[..index].iter().any(|(earlier, _)| path.starts_with(earlier));
        let cover = path.parent().and_then(closed_ancestor).map(|path| Step::Tmpfs { path });
        let cover = cover.filter(|cover| !is_shown && !mounts.contains(cover));
        mounts.extend(cover.into_iter().chain([Step::Attach { path: path.into() }]));
        let idmap = Some(Idmap { id, required: writable });
        pins.push(Step::Pin { path: path.into(), recursive: true, read_only: !writable, idmap });
    }
    [pins, mounts, vec![Step::Become { id }]].concat()
}
