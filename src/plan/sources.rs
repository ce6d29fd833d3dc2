//! Turns the paths that were asked for into mounts, resolved and checked.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::forbidden::Forbidden;
use super::{Mount, MountKind, Role, Scratch};
use crate::error::{Error, Result};
use crate::host::toolchains::Toolchains;
use crate::host::{self, Host};
use crate::policy::Filesystem;
use crate::{dirs, text, workspace};

pub struct Sources<'a> {
    host: &'a Host,
    checkout: &'a Path,
    forbidden: Forbidden,
    /// Where the throwaway halves of overlays go.
    scratch: PathBuf,
    pub mounts: Vec<Mount>,
}

impl<'a> Sources<'a> {
    /// Refuses a checkout that cannot be a workspace.
    pub fn new(host: &'a Host, checkout: &'a Path, scratch: PathBuf) -> Result<Self> {
        if host.home.starts_with(checkout) {
            return Err(Error::new(format!("{} cannot be a workspace", checkout.display()))
                .because("it is, or contains, your home directory")
                .remedy("run immure from a project's own directory"));
        }
        let mut homes = vec![host.home.as_path()];
        homes.extend(host.user.home.as_deref().filter(|home| *home != host.home));
        let own =
            [&host.state, &host::resolve(&dirs::toolroot()?), &host::resolve(&dirs::config()?)];
        let mut forbidden = Forbidden::new(&homes, &own.map(PathBuf::as_path));
        // A store that is a link is forbidden where it really is, too.
        let real: Vec<_> = (forbidden.0.iter().filter(|(path, _)| path.exists()))
            .filter_map(|(path, holds)| {
                Some((path.canonicalize().ok().filter(|real| real != path)?, *holds))
            })
            .collect();
        forbidden.0.extend(real);
        forbidden.check(checkout, || format!("the workspace {}", checkout.display()))?;
        if host.layout.holds(&host.state) {
            return Err(Error::new(format!("every worker could read {}", host.state.display()))
                .because("immure's state lies in a system directory that workers see")
                .remedy("set IMMURE_HOME to a directory outside it"));
        }
        Ok(Self { host, checkout, forbidden, scratch, mounts: Vec::new() })
    }

    pub fn add_workspace(&mut self, workspace: &workspace::Mounts) -> Result<()> {
        self.mounts.push(Mount::bind(Role::Workspace, &workspace.tree, &workspace.target, true));
        for cache in &workspace.caches {
            let scratch = Some(Scratch { upper: cache.upper.clone(), work: cache.work.clone() });
            let kind = MountKind::Overlay { lower: cache.lower.clone(), scratch };
            self.mounts.push(Mount { target: cache.target.clone(), role: Role::Cache, kind });
        }
        for store in &workspace.borrowed {
            self.forbidden
                .check(&store.source, || format!("the git store {}", store.source.display()))?;
            let kind = MountKind::Overlay { lower: store.source.clone(), scratch: None };
            self.mounts.push(Mount { target: store.target.clone(), role: Role::GitObjects, kind });
        }
        Ok(())
    }

    /// A toolchain in a forbidden place is left out, since nobody asked for it by name.
    pub fn add_toolchains(&mut self, toolchains: &Toolchains) {
        let read = toolchains.read.iter().map(|path| (path, Role::Toolchain));
        for (path, role) in read.chain(toolchains.scratch.iter().map(|path| (path, Role::Scratch)))
        {
            let Ok(source) = self.resolve(path, "the toolchain") else { continue };
            if self.checkout.starts_with(&source) || source.starts_with(self.checkout) {
                continue;
            }
            let target = self.inside(path);
            let masked = toolchains.masked.iter().filter_map(|file| file.strip_prefix(path).ok());
            let masks: Vec<_> = masked.map(|file| target.join(file)).collect();
            let kind = self.kind(role, source, true);
            self.mounts.push(Mount { target, role, kind });
            self.mounts.extend(masks.into_iter().map(|target| Mount {
                target,
                role,
                kind: MountKind::Mask,
            }));
        }
    }

    pub fn add_agent(&mut self, mounts: &[(PathBuf, PathBuf)]) -> Result<()> {
        for (source, target) in mounts {
            let source = self.resolve(source, "the agent's")?;
            let target = self.inside(target);
            let shown = |mount: &Mount| {
                let rest = target.strip_prefix(&mount.target).ok();
                mount.source().zip(rest).is_some_and(|(root, rest)| root.join(rest) == source)
            };
            if !self.mounts.iter().any(shown) {
                let kind = self.kind(Role::Agent, source.clone(), source.is_dir());
                self.mounts.push(Mount { target, role: Role::Agent, kind });
            }
        }
        Ok(())
    }

    pub fn add_policy(&mut self, filesystem: &Filesystem) -> Result<()> {
        let lists = [
            (&filesystem.read, Role::Read, "--read"),
            (&filesystem.scratch, Role::Scratch, "--scratch"),
            (&filesystem.write, Role::Write, "--write"),
        ];
        for (paths, role, flag) in lists {
            for path in paths {
                let source = self.resolve(path, flag)?;
                self.check_against_checkout(path, &source, role, flag)?;
                // The path works as written, unless the link that it goes through is inside too.
                let written = self.inside(path);
                let shown =
                    |mount: &Mount| mount.source().is_some() && written.starts_with(&mount.target);
                let linked = written != source
                    && !written.components().any(|part| part == Component::ParentDir);
                let as_written =
                    linked && !self.host.layout.holds(&written) && !self.mounts.iter().any(shown);
                let target = if as_written { written } else { source.clone() };
                let kind = self.kind(role, source.clone(), source.is_dir());
                self.mounts.push(Mount { target, role, kind });
            }
        }
        Ok(())
    }

    fn resolve(&self, path: &Path, asked_as: &str) -> Result<PathBuf> {
        let named = || format!("{asked_as} {}", text::shell_word(path));
        let source = host::resolve(path);
        self.forbidden.check(&source, named)?;
        let unusable = |cause: String, remedy: &str| {
            Error::new(format!("cannot mount {}", named())).because(cause).remedy(remedy)
        };
        match fs::metadata(&source) {
            Ok(found) if found.is_dir() || found.is_file() => Ok(source),
            Ok(_) => Err(unusable(
                "it is a socket, a pipe or a device, and so a way out".into(),
                "reach a service of the host through a `port` grant",
            )),
            Err(error) => Err(unusable(error.to_string(), "create it first, or correct the path")),
        }
    }

    fn check_against_checkout(
        &self,
        path: &Path,
        source: &Path,
        role: Role,
        flag: &str,
    ) -> Result<()> {
        let refusal = Error::new(format!("cannot mount {flag} {}", text::shell_word(path)));
        let is_planted_link = |step: &Path| {
            step.is_symlink()
                && step.parent().is_some_and(|at| host::resolve(at).starts_with(self.checkout))
        };
        if path.ancestors().any(is_planted_link) {
            return Err(refusal
                .because(format!("a link in the checkout leads it to {}", source.display()))
                .remedy("name that path itself, if you mean it"));
        }
        if source.starts_with(self.checkout) && !source.is_dir() && role != Role::Write {
            return Err(refusal
                .because(
                    "it is a file of the checkout, and its mount point would count as a change",
                )
                .remedy("bring an ignored file into the workspace with --include GLOB"));
        }
        let overlaps = source.starts_with(self.checkout) || self.checkout.starts_with(source);
        if source == self.checkout || (role == Role::Write && overlaps) {
            return Err(refusal
                .because("it overlaps the checkout, which stays untouched until `apply`")
                .remedy("leave it out: the worker has a writable copy of the checkout"));
        }
        Ok(())
    }

    fn kind(&self, role: Role, source: PathBuf, directory: bool) -> MountKind {
        match role {
            Role::Read if directory => MountKind::Overlay { lower: source, scratch: None },
            Role::Scratch if directory => {
                let parent = self.scratch.join(self.mounts.len().to_string());
                let scratch = Scratch { upper: parent.join("upper"), work: parent.join("work") };
                MountKind::Overlay { lower: source, scratch: Some(scratch) }
            }
            _ => MountKind::Bind { source, writable: role == Role::Write, directory },
        }
    }

    /// Inside, the home is at its resolved path.
    fn inside(&self, path: &Path) -> PathBuf {
        let in_home =
            path.strip_prefix(&self.host.written_home).map(|rest| self.host.home.join(rest));
        in_home.as_deref().unwrap_or(path).components().collect()
    }
}
