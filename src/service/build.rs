//! Builds a Dockerfile, unless nothing that it reads has changed.

use std::path::{Path, PathBuf};

use super::jobs::{Job, Jobs};
use crate::base::text::sha256_hex;
use crate::base::{ErrorKind, Result, ResultExt, Size};
use crate::host::{self, Checkout};
use crate::image::dockerfile::{Dockerfile, MAX_FILE};
use crate::image::{self, Image};
use crate::policy::grant::{Endpoint, GrantKind};
use crate::sandbox::spec::Purpose;
use crate::workspace::Layers;

const IGNORE_FILES: [&str; 2] = [".containerignore", ".dockerignore"];

pub fn image(jobs: &Jobs, path: &Path) -> Result<Image> {
    let (policy, own) = (jobs.policy(), &jobs.basis.checkout);
    let dir = host::resolve(path.parent().unwrap_or(path));
    let is_in_checkout =
        |path: &Path| (policy.has_checkout() || own.is_git) && path.starts_with(&own.root);
    let usual = if policy.has_checkout() && is_in_checkout(&dir) { &own.root } else { &dir };
    let context = host::resolve(policy.build.context.as_ref().unwrap_or(usual));
    // A link in the checkout may lead a directory anywhere, so that is judged by the path as written.
    let top = if is_in_checkout(path) || is_in_checkout(&dir) { &own.root } else { &dir };
    let file = Dockerfile::parse(&read_text(path, top)?, &policy.build)?;
    let own_ignore = PathBuf::from(format!("{}.dockerignore", path.display()));
    let ignore = own_ignore.exists().then(|| read_text(&own_ignore, top)).transpose()?;
    let mut has_triggers = false;
    let text = file.pinned(|name| {
        base_in_store(jobs, name)
            .inspect(|base| has_triggers |= base.has_triggers)
            .map(|base| base.id)
    })?;
    if !context.is_dir() {
        return Err(ErrorKind::NotFound
            .error(format!("its context {} is no directory", context.display()))
            .remedy("correct --build-context"));
    }

    let checkout = match policy.has_checkout() && is_in_checkout(&context) {
        true => Checkout { cwd: context.clone(), ..own.clone() },
        false => Checkout::at(&context),
    };
    let within = context.strip_prefix(&checkout.root).unwrap_or("".as_ref()).to_owned();
    let read = file.sources.iter().map(PathBuf::as_path).chain(IGNORE_FILES.map(Path::new));
    let read = Vec::from_iter(read.map(|path| within.join(path)));
    let key = || {
        let scan = jobs.scan(&checkout)?;
        // What a link leads to is not known here, so then all of the context counts.
        let has_link = read
            .iter()
            .any(|path| host::resolve(&checkout.root.join(path)) != checkout.root.join(path));
        let files = scan.digest(|path| {
            read.iter().any(|source| path.starts_with(source))
                || (has_link || has_triggers) && path.starts_with(&within)
        })?;
        let inputs = (&context, &text, &ignore, &policy.build.args, &policy.build.target, files);
        Ok::<_, crate::base::Error>(format!(
            "build {}",
            sha256_hex(format!("{inputs:?}").as_bytes())
        ))
    };
    let before = key()?;
    let known = || jobs.images.known(&before).filter(|_| !jobs.request.rebuild);
    if let Some(image) = known() {
        return Ok(image);
    }
    let (mut builder, _turn) = jobs.images.builder(&context)?;
    if let Some(image) = known() {
        return Ok(image);
    }
    builder.load(text.clone(), ignore.clone(), &policy.build, !jobs.request.rebuild)?;
    let (command, purpose) = (
        vec!["podman".into(), "build".into(), path.into()],
        Purpose::Build(builder.clone().into()),
    );
    jobs.run(Job {
        name: "build",
        checkout: checkout.clone(),
        policy: jobs.job_policy(),
        image: None,
        command,
        purpose,
    })?;
    // If a file changed meanwhile, it is not known which of the two was built.
    jobs.images.add_built(
        &builder,
        &path.to_string_lossy(),
        Some(key()?).filter(|after| *after == before),
    )
}

/// Reads a file that lies below `top`, also after its links are followed.
pub fn read_text(path: &Path, top: &Path) -> Result<String> {
    let real = host::resolve(path);
    let within = real.strip_prefix(top).map_err(|_| {
        ErrorKind::Denied
            .error(format!("a link leads it out of {}", top.display()))
            .remedy("name the file itself, if you mean it")
    })?;
    real.metadata()
        .map_err(|cause| ErrorKind::NotFound.error(cause.to_string()).remedy("correct the path"))?;
    let bytes = Layers::open(&[top.into()])
        .context("cannot open its directory")?
        .read(within, MAX_FILE)
        .ok_or_else(|| {
            ErrorKind::InvalidInput
                .error(format!("it is no readable file of at most {}", Size(MAX_FILE)))
                .remedy("correct the path")
        })?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// An image that the checkout names. The host pulls it, so its registry must be one that the user
/// has configured or granted.
pub fn base(jobs: &Jobs, name: &str) -> Result<Image> {
    let registry = image::registry_of(name)?;
    if let Some(image) = jobs.images.find(name)? {
        return Ok(image);
    }
    let is_granted = |registry: &str| {
        let mut rules = jobs.policy().grant.iter().filter_map(|grant| match &grant.kind {
            GrantKind::Tunnel(tunnel) => Some(&tunnel.hosts),
            _ => None,
        });
        Endpoint::parse(registry, Some(443))
            .is_ok_and(|place| rules.any(|hosts| hosts.iter().any(|rule| rule.covers(&place))))
    };
    match registry {
        Some(registry)
            if !is_granted(registry)
                && !image::names_registry(&jobs.request.context, registry)? =>
        {
            Err(ErrorKind::Denied
                .error(format!("the checkout asks for an image from {registry}"))
                .because("neither your registries.conf nor a grant names that registry")
                .remedy(format!(
                    "pull it once with `immure build --image {name}`, or add --allow {registry}"
                )))
        }
        _ => jobs.images.get(name, jobs.notify),
    }
}

fn base_in_store(jobs: &Jobs, name: &str) -> Result<Image> {
    let image = Some(base(jobs, name)?).filter(Image::is_in_store);
    image.ok_or_else(|| {
        ErrorKind::Unsupported
            .error(format!("cannot start from {name}"))
            .because("podman's store holds only what this version has pulled or loaded")
            .remedy("give its archive once more, with `immure build --image FILE`")
    })
}
