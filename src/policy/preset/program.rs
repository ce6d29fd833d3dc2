//! Finds an installed agent, and the least that has to be mounted for it to run.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::format::Preset;
use crate::base::{Error, ErrorKind, Result, ResultExt};
use crate::host::paths;
use crate::host::route::SymlinkRoute;

#[derive(Debug, Default, PartialEq)]
pub struct Program {
    pub argv: Vec<OsString>,
    /// Source and target.
    pub mounts: Vec<(PathBuf, PathBuf)>,
}

impl Program {
    pub fn find(preset: &Preset, command: &Path, search: &OsStr, checkout: &Path) -> Result<Self> {
        let entry = which(command, search).ok_or_else(|| missing(preset, command, search))?;
        let route = SymlinkRoute::follow(&entry, checkout)
            .with_context(|| format!("cannot follow {}", entry.display()))?;
        let mut program = Self::default();
        // The project's own copy comes in with the workspace, and must not choose any mount.
        if route.inside {
            program.argv.push(entry.into());
            return Ok(program);
        }

        let file = launched_by(&route.resolved).unwrap_or(route.resolved);
        let file =
            preset.native.as_ref().and_then(|native| native_for(&file, native)).unwrap_or(file);
        let bundle = preset.bundle.as_ref().and_then(|marker| {
            file.ancestors().skip(1).take(2).find(|directory| directory.join(marker).is_file())
        });
        match interpreter_of(&file) {
            None => program.mount(bundle.unwrap_or(&file)),
            Some((name, options)) => {
                program.interpret_with(&name, search)?;
                program.argv.extend(options);
                match package_of(&file) {
                    Some(package) => program.mount_package(package, package),
                    None => program.mount(bundle.unwrap_or(&file)),
                }
            }
        }
        program.argv.push(file.into());
        Ok(program)
    }

    fn interpret_with(&mut self, name: &Path, search: &OsStr) -> Result<()> {
        let found = which(name, search).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("cannot find {}, which the agent needs", name.display()))
                .remedy("install it, and put its own directory on PATH rather than a shim's")
        })?;
        let real =
            found.canonicalize().with_context(|| format!("cannot follow {}", found.display()))?;
        let prefix = |file: &Path| file.ancestors().nth(2).map(Path::to_owned);
        match prefix(&found).filter(|prefix| prefix.join("pyvenv.cfg").is_file()) {
            // Python knows its virtual environment by the name that it was called by.
            Some(environment) => {
                self.mount(&environment);
                self.argv.push(found.into());
            }
            None => {
                self.mount(&real);
                self.argv.push(real.into());
            }
        }
        Ok(())
    }

    fn mount(&mut self, path: &Path) {
        self.mount_at(path, path);
    }

    fn mount_at(&mut self, source: &Path, target: &Path) {
        if !self.mounts.iter().any(|(_, mounted)| target.starts_with(mounted)) {
            self.mounts.push((source.to_owned(), target.to_owned()));
        }
    }

    /// Mounts an npm package, and those of its dependencies that were installed beside it.
    fn mount_package(&mut self, package: &Path, target: &Path) {
        if self.mounts.iter().any(|(_, mounted)| mounted == target) {
            return;
        }
        self.mount_at(package, target);
        let manifest = fs::read(package.join("package.json")).unwrap_or_default();
        let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let lists = ["dependencies", "optionalDependencies"].map(|list| manifest[list].as_object());
        for name in lists.into_iter().flatten().flat_map(|list| list.keys()) {
            let Some(found) = resolve_module(package, name) else { continue };
            let Ok(real) = found.canonicalize() else { continue };
            let covered = self.mounts.iter().any(|(_, mounted)| found.starts_with(mounted));
            // Whatever a manifest names, only a package is ever mounted.
            if !covered && package_of(&real) == Some(&real) {
                self.mount_package(&real, &found);
            }
        }
    }
}

fn candidates(command: &Path, search: &OsStr) -> Vec<PathBuf> {
    match command.is_absolute() {
        true => Vec::from_iter(paths::is_executable(command).then(|| command.to_owned())),
        false => paths::search_path(search, command).collect(),
    }
}

/// Whether `path` is a version manager's shim, whose target only running it would show.
fn is_shim(path: &Path) -> bool {
    path.parent().is_some_and(|directory| directory.ends_with("shims"))
        || path.canonicalize().is_ok_and(|real| real.ends_with("volta-shim"))
}

pub fn which(command: &Path, search: &OsStr) -> Option<PathBuf> {
    candidates(command, search).into_iter().find(|path| !is_shim(path))
}

fn missing(preset: &Preset, command: &Path, search: &OsStr) -> Error {
    let error = ErrorKind::NotFound.error(format!("cannot find the agent `{}`", command.display()));
    match (candidates(command, search).first(), &preset.install) {
        (Some(shim), _) => error
            .because(format!("{} is a version manager's shim", shim.display()))
            .remedy("put the real one on PATH, as in `mise exec -- immure run ...`, or set `command` in a preset"),
        (None, Some(install)) => error.because("it is not on PATH").remedy(format!("run `{install}`")),
        (None, None) => error.because("it is not on PATH").remedy("install it, or correct the preset"),
    }
}

fn head(file: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(8192).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The program that one of pnpm's little shell scripts starts.
fn launched_by(script: &Path) -> Option<PathBuf> {
    let text = head(script);
    let (before, _) = text.strip_prefix("#!/bin/sh")?.rsplit_once("\" \"$@\"")?;
    let (_, relative) = before.rsplit_once("\"$basedir/")?;
    script.parent()?.join(relative).canonicalize().ok()
}

/// The program on a script's first line, without `env`, and its options.
fn interpreter_of(file: &Path) -> Option<(PathBuf, Vec<OsString>)> {
    let text = head(file);
    let mut words = text.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let mut name = words.next()?;
    if name.ends_with("/env") {
        name = words.find(|word| *word != "-S")?;
    }
    Some((name.into(), words.map(OsString::from).collect()))
}

/// The nearest `node_modules/NAME` or `node_modules/@SCOPE/NAME` that holds `path`.
fn package_of(path: &Path) -> Option<&Path> {
    let is_scope = |directory: &Path| {
        directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"))
    };
    path.ancestors().find(|directory| {
        let holder = directory.ancestors().skip(1).find(|above| !is_scope(above));
        !is_scope(directory) && holder.is_some_and(|holder| holder.ends_with("node_modules"))
    })
}

/// Looks for `name` as Node would from `from`.
fn resolve_module(from: &Path, name: &str) -> Option<PathBuf> {
    let mut places = from.ancestors().map(|above| above.join("node_modules").join(name));
    places.find(|place| place.exists())
}

fn native_for(launcher: &Path, pattern: &str) -> Option<PathBuf> {
    let arch = std::env::consts::ARCH;
    let node_arch = if arch == "aarch64" { "arm64" } else { "x64" };
    let name = pattern.replace("{arch}", arch).replace("{node_arch}", node_arch);
    resolve_module(package_of(launcher)?, &name)?.canonicalize().ok()
}
