//! Settles which image an attempt runs in: found, pulled, built, or set up.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use super::basis::Basis;
use super::build::{self, read_text};
use super::jobs::Jobs;
use super::request::RunRequest;
use super::setup;
use crate::base::{ErrorKind, Result, ResultExt, dirs};
use crate::engine;
use crate::host;
use crate::image::devcontainer::{Devcontainer, PLACES};
use crate::image::{Image, Images};
use crate::policy::{IMAGE_USER, Policy, Publish};

/// Gives `basis` its image, and fills its policy in from a devcontainer.json.
pub fn resolve(basis: &mut Basis, request: &RunRequest, notify: &dyn Fn(String)) -> Result<()> {
    let is_remote = request.remote.is_some()
        || basis.evidence.as_ref().is_some_and(|earlier| earlier.remote.is_some());
    let policy = &basis.policy.policy;
    if policy.image.is_none() && policy.devcontainer != Some(true) {
        return refuse_without_image(policy);
    }
    engine::choose(&Policy { image: Some(String::new()), ..policy.clone() }, &request.waived)?;
    if is_remote {
        return refuse_if_made_here(policy);
    }
    let host = basis.host.clone();
    let images = Images::open(&host)?;
    let image = match earlier_image(basis, request, &images)? {
        Some(image) => image,
        None => make(basis, request, &images, notify)?,
    };
    basis.tree = basis
        .policy
        .policy
        .workspace_from
        .as_ref()
        .map(|path| images.tree(&image, path))
        .transpose()?;
    basis.image = Some(image);
    Ok(())
}

fn refuse_without_image(policy: &Policy) -> Result<()> {
    let keys = [
        ("--user", policy.user.is_some()),
        ("--writable-root", policy.writable_root == Some(true)),
        ("--workspace-from", policy.workspace_from.is_some()),
        ("`workspace_at`", policy.workspace_at.is_some()),
        ("`setup`", !policy.setup.is_empty()),
        ("a build's setting", !policy.build.is_empty()),
    ];
    let Some((key, _)) = keys.iter().find(|(_, is_given)| *is_given) else { return Ok(()) };
    Err(ErrorKind::InvalidInput
        .error(format!("{key} needs an image"))
        .because("the host's own system is only lent to a worker, read-only")
        .remedy("add --image with a name, an archive or a Dockerfile, or --devcontainer"))
}

fn refuse_if_made_here(policy: &Policy) -> Result<()> {
    let keys = [
        ("a Dockerfile", policy.dockerfile().is_some()),
        ("--devcontainer", policy.devcontainer == Some(true)),
        ("`setup`", !policy.setup.is_empty()),
        ("--workspace-from", policy.workspace_from.is_some()),
    ];
    let Some((key, _)) = keys.iter().find(|(_, is_given)| *is_given) else { return Ok(()) };
    Err(ErrorKind::Unsupported
        .error(format!("{key} cannot be used with --remote"))
        .because("it needs the image's files on this host, and they do not travel")
        .remedy("give --image a name or an archive that the other host can reach, or run here"))
}

/// The very image of the attempt that goes on, if that was made here or holds its files.
fn earlier_image(basis: &Basis, request: &RunRequest, images: &Images) -> Result<Option<Image>> {
    let Some(id) = basis.evidence.as_ref().and_then(|earlier| earlier.image.as_deref()) else {
        return Ok(None);
    };
    let (policy, flags, is_bound) =
        (&basis.policy.policy, &request.flags, basis.continues_on_image());
    let asks_anew = request.rebuild
        || flags.image.is_some()
        || flags.devcontainer.is_some()
        || !flags.build.is_empty()
        || !flags.setup.is_empty();
    let is_same = || {
        policy.image.as_ref().is_some_and(|name| {
            images.find(name).ok().flatten().is_some_and(|image| image.id == id)
        })
    };
    if is_bound && asks_anew && !is_same() {
        return Err(ErrorKind::InvalidInput
            .error("cannot go on in another image")
            .because("the attempt's files lie on top of the one that it had")
            .remedy("leave the image's flags out, or start anew with `immure run`"));
    }
    let is_made = policy.dockerfile().is_some()
        || policy.devcontainer == Some(true)
        || !policy.setup.is_empty();
    match images.known(id) {
        None if is_bound => Err(ErrorKind::NotFound
            .error(format!("the attempt's image {id} is gone"))
            .remedy("bring that very image back with `immure build --image`, or take the work with `immure diff`")),
        found => Ok(found.filter(|_| is_bound || is_made && !asks_anew && request.policy_file.is_none())),
    }
}

fn make(
    basis: &mut Basis,
    request: &RunRequest,
    images: &Images,
    notify: &dyn Fn(String),
) -> Result<Image> {
    let root = basis.checkout.root.clone();
    let file = (basis.policy.policy.devcontainer == Some(true))
        .then(|| read_devcontainer(&root))
        .transpose()?;
    let is_from_file = basis.policy.policy.image.is_none();
    if let Some(file) = &file {
        file.notes().into_iter().for_each(notify);
        fill_in(&mut basis.policy.policy, file, &root).context("cannot use devcontainer.json")?;
    }
    let jobs = Jobs { basis, request, images, notify };
    let name = jobs.policy().image.clone().unwrap_or_default();
    let mut image = match jobs.policy().dockerfile() {
        Some(path) => build::image(&jobs, path).with_context(|| format!("cannot build {name}"))?,
        None if !request.flags.build.is_empty() => {
            return Err(ErrorKind::InvalidInput
                .error(format!("{name} is no Dockerfile, so a --build flag would have no effect"))
                .remedy("leave the flag out"));
        }
        None if is_from_file => build::base(&jobs, &name)?,
        None => images.get(&name, notify)?,
    };
    let mut scripts = Vec::new();
    if let Some(file) = file {
        basis.policy.policy.user.get_or_insert(file.user(&image).unwrap_or(IMAGE_USER.into()));
        image = images.with_env(image.clone(), file.env(&image)?, &name)?;
        scripts = file.scripts(&image)?;
    }
    setup::image(&Jobs { basis, request, images, notify }, image, &scripts)
}

fn read_devcontainer(root: &Path) -> Result<Devcontainer> {
    let mut named = dirs::entries(&root.join(".devcontainer"));
    named.sort();
    let mut places = PLACES
        .iter()
        .map(|place| root.join(place))
        .chain(named.iter().map(|dir| dir.join("devcontainer.json")));
    let path = places.find(|path| path.symlink_metadata().is_ok()).ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("the checkout has no {}", PLACES[0]))
            .remedy("give --image in place of --devcontainer")
    })?;
    (read_text(&path, root).and_then(|text| Devcontainer::parse(&path, &text, root)))
        .with_context(|| format!("cannot use {}", path.display()))
}

/// Gives the policy what it does not say itself.
fn fill_in(policy: &mut Policy, file: &Devcontainer, root: &Path) -> Result<()> {
    let within = |path: &Path| {
        Some(host::resolve(path)).filter(|real| real.starts_with(root)).ok_or_else(|| {
            ErrorKind::Denied
                .error(format!("{} lies outside the checkout", path.display()))
                .remedy("name it yourself, with --image or --build-context")
        })
    };
    match (&file.build.dockerfile, &file.image) {
        _ if policy.image.is_some() => {}
        (Some(dockerfile), _) => {
            policy.image = Some(within(dockerfile)?.to_string_lossy().into());
            if policy.build.context.is_none() {
                policy.build.context = file.build.context.as_deref().map(within).transpose()?;
            }
            policy.build.args =
                file.build.args.clone().into_iter().chain(policy.build.args.clone()).collect();
            policy.build.target = policy.build.target.take().or(file.build.target.clone());
        }
        (None, Some(name)) => {
            policy.image = crate::image::registry_of(name).map(|_| Some(name.clone()))?
        }
        (None, None) => return Err(file.without_image()),
    }
    let (at, folder) = file.folders();
    if policy.has_checkout() && policy.workspace_at.is_none() {
        policy.workdir = policy.workdir.take().or((folder != at).then_some(folder));
        policy.workspace_at = Some(at);
    }
    policy.writable_root.get_or_insert(true);
    for inside in file.ports() {
        // Several attempts of one project may run at once.
        let host =
            if TcpListener::bind((Ipv4Addr::LOCALHOST, inside)).is_ok() { inside } else { 0 };
        if policy.publish.iter().all(|known| known.inside != inside) {
            policy.publish.push(Publish { host, inside });
        }
    }
    policy.validate()
}
