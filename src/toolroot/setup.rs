//! Changes a toolroot: the first run, `install` and `adopt`.

use std::path::Path;
use std::time::Duration;

use indicatif::ProgressBar;

use super::catalog::{self, Package};
use super::conda::Manager;
use super::linkage::which;
use super::pins::{INSTALLABLE, Toolroot};
use super::provenance::{Provenance, Record, Source, WriteLock, tell};
use crate::base::{Context, Error, ErrorKind, Result, ResultExt, text};
use crate::record::Tool;

impl Toolroot {
    /// Installs those of `tools` that were never pinned. A broken pin is left to be refused.
    pub fn provide(&mut self, tools: &[Tool]) -> Result<()> {
        self.install_unless(tools, Self::has)
    }

    /// Makes each of `tools` the locked package, with pins that hold.
    pub fn install(&mut self, tools: &[Tool]) -> Result<()> {
        self.install_unless(tools, |toolroot, tool| {
            toolroot.is_locked(tool) && toolroot.verify(tool).is_ok()
        })
    }

    /// The same for every tool in the lock, but keeps an adopted tool whose pins hold.
    pub fn install_all(&mut self) -> Result<()> {
        self.install_unless(&INSTALLABLE, |toolroot, tool| {
            let adopted = toolroot.source(tool) == Some(&Source::Adopted);
            (adopted || toolroot.is_locked(tool)) && toolroot.verify(tool).is_ok()
        })
    }

    /// Pins the executable at `path`, or the one on `PATH`, where it is.
    pub fn adopt(&mut self, tool: Tool, path: Option<&Path>) -> Result<()> {
        let found = path.map(Path::to_owned).or_else(|| which(&tool.to_string(), &self.context));
        let found = found.ok_or_else(|| {
            ErrorKind::NotFound.error(format!("cannot adopt {tool}")).because("it is not on PATH").remedy(format!(
                "install it with the system's package manager, or: immure toolroot adopt {tool} --path FILE"
            ))
        })?;
        let real =
            found.canonicalize().with_context(|| format!("cannot adopt {}", found.display()))?;
        let record = Record::take(tool, &real, Source::Adopted, &self.context)?;
        let lock = self.lock()?;
        self.provenance.tools.insert(tool, record);
        self.provenance.store(&lock)
    }

    fn install_unless(&mut self, tools: &[Tool], done: fn(&Self, Tool) -> bool) -> Result<()> {
        let wanted = tools.iter().filter(|tool| !done(self, **tool));
        let packages: Vec<&Package> = wanted.map(|tool| locked(*tool)).collect::<Result<_>>()?;
        let Some(first) = packages.first() else { return Ok(()) };
        let manager = Manager::find(&self.dir, &self.context)
            .ok_or_else(|| no_manager(first.tool, &self.context))?;
        let lock = self.lock()?;
        let installed = packages.into_iter().try_for_each(|package| {
            // Another process may have done it while this one waited for the lock.
            if done(self, package.tool) {
                return Ok(());
            }
            let record = fetch(&manager, package, &lock)
                .with_context(|| format!("cannot install {}", package.tool))?;
            self.provenance.tools.insert(package.tool, record);
            self.provenance.store(&lock)
        });
        manager.remove_downloads();
        installed
    }

    fn lock(&mut self) -> Result<WriteLock> {
        let lock = WriteLock::take(&self.dir)?;
        self.provenance = Provenance::load(&self.dir)?;
        Ok(lock)
    }

    fn source(&self, tool: Tool) -> Option<&Source> {
        self.provenance.tools.get(&tool).map(|record| &record.source)
    }

    fn is_locked(&self, tool: Tool) -> bool {
        matches!((self.source(tool), catalog::locked(tool)),
            (Some(Source::Conda { package_sha256, .. }), Some(locked)) if *package_sha256 == locked.sha256)
    }
}

fn fetch(manager: &Manager, package: &Package, lock: &WriteLock) -> Result<Record> {
    let Package { tool, version, build, sha256, .. } = package;
    let prefix = lock.dir().join(tool.to_string());
    tell(&format!("installing {tool} {version} from conda-forge into {}", text::escape(&prefix)));
    let spinner = ProgressBar::new_spinner().with_message(format!("waiting for {}", manager.name));
    spinner.enable_steady_tick(Duration::from_millis(100));
    let installed = manager.install(package, &prefix);
    spinner.finish_and_clear();
    installed?;
    let executable = prefix.join("bin").join(tool.to_string());
    let source = Source::Conda { prefix, build: build.clone(), package_sha256: sha256.clone() };
    Record::take(*tool, &executable, source, &manager.context)
}

fn locked(tool: Tool) -> Result<&'static Package> {
    catalog::locked(tool).ok_or_else(|| {
        ErrorKind::Unsupported
            .error(format!("{tool} is not pinned, and immure cannot install it"))
            .because(format!("the lock has no package of it for {}", std::env::consts::ARCH))
            .remedy(format!(
                "install it with the system's package manager, then: immure toolroot adopt {tool}"
            ))
    })
}

fn no_manager(tool: Tool, context: &Context) -> Error {
    let adopt = format!("immure toolroot adopt {tool}");
    ErrorKind::Unsupported
        .error(format!("cannot install {tool}"))
        .because("none of micromamba, mamba and conda is on PATH")
        .remedy(match which(&tool.to_string(), context) {
            Some(own) => format!("pin the system's own {}: {adopt}", own.display()),
            None => format!(
                "install micromamba, then: immure toolroot install\n\
                 or install {tool} with the system's package manager, then: {adopt}"
            ),
        })
}
