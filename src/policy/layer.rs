//! Puts one policy over another.

use std::path::{Path, PathBuf};

use super::grant::{GrantKind, GrantSpec, MODEL_GRANT};
use super::model::{Build, Env, Filesystem, Limits, Policy, is_dockerfile};
use crate::base::{Context, ErrorKind, Result};

/// Expands `~` and starts a relative path at `base`. Links and `..` are left for the kernel.
pub fn absolute(path: &Path, base: &Path, context: &Context) -> Result<PathBuf> {
    let path = context.expand_home(path)?;
    if path.as_os_str().as_encoded_bytes().starts_with(b"~") {
        return Err(ErrorKind::InvalidInput
            .error(format!("cannot expand {}", path.display()))
            .because("only `~` and `~/` are understood")
            .remedy("write the whole path, or begin a relative one with ./"));
    }
    Ok(base.join(path).components().collect())
}

fn is_path(image: &str) -> bool {
    is_dockerfile(image.as_ref())
        || ["/", "./", "../", "~/"].iter().any(|start| image.starts_with(start))
        || [".tar", ".tar.gz", ".tgz"].iter().any(|end| image.ends_with(end))
}

fn replace<T>(lower: &mut Option<T>, upper: Option<T>) {
    *lower = upper.or(lower.take());
}

/// Appends `upper`. A repeated entry moves to the end, as the order of globs matters.
fn append<T: PartialEq>(lower: &mut Vec<T>, upper: Vec<T>) {
    for entry in upper {
        lower.retain(|known| *known != entry);
        lower.push(entry);
    }
}

impl Policy {
    /// The grants of an agent's preset and then the policy's own, with `budget` on the grant `model`,
    /// or else on the only `http` grant.
    pub fn all_grants(&self, of_agent: &[GrantSpec]) -> Vec<GrantSpec> {
        let mut grants = [of_agent, &self.grant].concat();
        let mut candidates =
            Vec::from_iter(grants.iter_mut().filter_map(|grant| match &mut grant.kind {
                GrantKind::Http(http) => Some((grant.id == MODEL_GRANT, http)),
                _ => None,
            }));
        let is_alone = candidates.len() == 1;
        if let Some((_, model)) = candidates.iter_mut().find(|(is_model, _)| *is_model || is_alone)
        {
            model.budget = self.budget.or(model.budget);
        }
        grants
    }

    /// Makes every path absolute.
    pub fn anchor(&mut self, base: &Path, context: &Context) -> Result<()> {
        let Filesystem { read, write, scratch, .. } = &mut self.filesystem;
        for path in read
            .iter_mut()
            .chain(write)
            .chain(scratch)
            .chain(&mut self.relay.ca)
            .chain(&mut self.build.context)
        {
            *path = absolute(path, base, context)?;
        }
        if let Some(image) = self.image.as_mut().filter(|image| is_path(image)) {
            *image = (absolute(Path::new(image), base, context)?.into_os_string().into_string())
                .map_err(|_| ErrorKind::InvalidInput.error("the path of the image is not UTF-8"))?;
        }
        Ok(())
    }

    /// Merges `upper` into this policy. Its values win, and its lists are appended.
    pub fn overlay(&mut self, upper: Policy) {
        // Destructured, so that a new key cannot be forgotten here.
        let Policy {
            version: _,
            engine,
            image,
            user,
            writable_root,
            workdir,
            checkout,
            workspace_from,
            workspace_at,
            devcontainer,
            setup,
            build: Build { context, args, target },
            agent,
            publish,
            debug,
            budget,
            login,
            filesystem,
            env,
            limits,
            grant,
            relay,
        } = upper;
        replace(&mut self.engine, engine);
        // What the lower policy says of its own image does not describe another.
        if self.image.is_some()
            && (image.is_some() || devcontainer == Some(true))
            && image != self.image
        {
            (self.image, self.build) = Default::default();
        }
        replace(&mut self.image, image);
        replace(&mut self.user, user);
        replace(&mut self.writable_root, writable_root);
        replace(&mut self.workdir, workdir);
        replace(&mut self.checkout, checkout);
        replace(&mut self.workspace_from, workspace_from);
        replace(&mut self.workspace_at, workspace_at);
        replace(&mut self.devcontainer, devcontainer);
        self.setup.extend(setup);
        replace(&mut self.build.context, context);
        self.build.args.extend(args);
        replace(&mut self.build.target, target);
        replace(&mut self.agent, agent);
        append(&mut self.publish, publish);
        replace(&mut self.debug, debug);
        replace(&mut self.budget, budget);
        replace(&mut self.login, login);
        self.filesystem.overlay(filesystem);
        self.env.overlay(env);
        self.limits.overlay(limits);
        self.grant.retain(|lower| grant.iter().all(|upper| upper.id() != lower.id()));
        append(&mut self.grant, grant);
        self.relay = relay.or(std::mem::take(&mut self.relay));
    }
}

impl Filesystem {
    fn overlay(&mut self, upper: Self) {
        let Self {
            read,
            write,
            scratch,
            hide,
            include,
            caches,
            hooks,
            checkpoint_every,
            history,
            toolchains,
        } = upper;
        for lower in [&mut self.read, &mut self.write, &mut self.scratch] {
            lower.retain(|path| ![&read, &write, &scratch].iter().any(|list| list.contains(path)));
        }
        append(&mut self.read, read);
        append(&mut self.write, write);
        append(&mut self.scratch, scratch);
        append(&mut self.hide, hide);
        append(&mut self.include, include);
        replace(&mut self.caches, caches);
        replace(&mut self.hooks, hooks);
        replace(&mut self.checkpoint_every, checkpoint_every);
        replace(&mut self.history, history);
        replace(&mut self.toolchains, toolchains);
    }
}

impl Env {
    fn overlay(&mut self, Self { pass, set }: Self) {
        self.pass.retain(|name| !set.contains_key(name));
        self.set.retain(|name, _| !pass.contains(name));
        append(&mut self.pass, pass);
        self.set.extend(set);
    }
}

impl Limits {
    fn overlay(&mut self, upper: Self) {
        let Self { memory, pids, cpus, disk, reserve, timeout, grace, tmp, logs, mode } = upper;
        replace(&mut self.memory, memory);
        replace(&mut self.pids, pids);
        replace(&mut self.cpus, cpus);
        replace(&mut self.disk, disk);
        replace(&mut self.reserve, reserve);
        replace(&mut self.timeout, timeout);
        replace(&mut self.grace, grace);
        replace(&mut self.tmp, tmp);
        replace(&mut self.logs, logs);
        replace(&mut self.mode, mode);
    }
}
