//! Runs setup commands in an image once, and keeps what they made as further layers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::jobs::{Job, Jobs};
use crate::base::text::{sha256_hex, shell_word};
use crate::base::{Result, ResultExt, dirs};
use crate::host::Checkout;
use crate::image::Image;
use crate::plan::default_home;
use crate::policy::Policy;
use crate::sandbox::AttemptPaths;
use crate::sandbox::spec::Purpose;
use crate::workspace::{self, additions};

const HOME: &str = "home";
const ROOT: &str = "root";
const ADDITIONS: &str = "workspace";
/// Files that say what a project depends on, by their names or the ends of those.
const MANIFESTS: [&str; 16] = [
    ".lock",
    "-lock.json",
    "-lock.yaml",
    ".lockb",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "Cargo.toml",
    "go.mod",
    "Gemfile",
    "pom.xml",
    ".gradle",
    ".gradle.kts",
    "composer.json",
];

/// `base` after the policy's `setup`, which root runs, and then `scripts`, which the user runs.
pub fn image(jobs: &Jobs, base: Image, scripts: &[String]) -> Result<Image> {
    let own = jobs.policy();
    if own.setup.is_empty() && scripts.is_empty() {
        return Ok(base);
    }
    let open = base.clone().open(own, None)?;
    let home = open.home().unwrap_or(default_home(&jobs.basis.host)).to_owned();
    let ids = open.user.as_ref().map(|user| format!("{}:{}", user.uid, user.gid));
    let as_user = format!("sudo -E -u {} ", ids.as_deref().unwrap_or("root"));
    let commands = own
        .setup
        .iter()
        .map(|script| ("", script))
        .chain(scripts.iter().map(|script| (&*as_user, script)));
    let script = Vec::from_iter(
        commands.map(|(how, script)| format!("{how}/bin/sh -c {}", shell_word(script))),
    )
    .join(" && ");

    let policy = Policy {
        image: Some(base.id.clone()),
        user: ids,
        writable_root: Some(true),
        checkout: Some(own.has_checkout()),
        workspace_at: own.workspace_at.clone(),
        workdir: own.workspace_from.clone().or(own.workdir.clone().filter(|_| !scripts.is_empty())),
        env: own.env.clone(),
        ..jobs.job_policy()
    };
    let checkout =
        Checkout { cwd: jobs.basis.checkout.root.clone(), ..jobs.basis.checkout.clone() };
    let scan = own.has_checkout().then(|| jobs.scan(&checkout)).transpose()?;
    let files =
        scan.as_ref().map(|scan| scan.digest(|path| may_be_read(path, &script))).transpose()?;
    let passed =
        Vec::from_iter(own.env.pass.iter().map(|name| jobs.request.context.variable(name)));
    let inputs = (
        &base.id,
        &script,
        &home,
        (&policy.workspace_at, &policy.workdir),
        &own.env,
        passed,
        files.map(|files| (&checkout.root, files)),
    );
    let key = format!("setup {}", sha256_hex(format!("{inputs:?}").as_bytes()));
    let known = || jobs.images.known(&key).filter(|_| !jobs.request.rebuild);
    if let Some(image) = known() {
        return Ok(image);
    }
    let _turn = jobs.images.take_turn(&key)?;
    if let Some(image) = known() {
        return Ok(image);
    }

    let (made, given) = (jobs.images.new_layers(), scan.map(|scan| scan.paths()));
    let to = made.clone();
    let take = move |paths: &AttemptPaths| {
        take_layers(paths, &home, &to)?;
        given
            .iter()
            .try_for_each(|given| additions::take(&paths.workspace, given, &to.join(ADDITIONS)))
    };
    let (command, purpose) =
        (["/bin/sh", "-c", &script].map(Into::into).into(), Purpose::Setup(Arc::new(take)));
    let job = Job { name: "setup", checkout, policy, image: Some(base.clone()), command, purpose };
    jobs.run(job).inspect_err(|_| drop(workspace::remove_tree(&made)))?;
    jobs.images.add_layers(base, &key, &made, [HOME, ROOT], ADDITIONS)
}

/// Whether a change to the checkout's file at `path` calls for another setup.
fn may_be_read(path: &Path, script: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let words = || script.split(|c: char| c.is_whitespace() || "'\";&|<>()=".contains(c));
    path.starts_with(".devcontainer")
        || MANIFESTS.iter().any(|end| name.ends_with(end))
        || name.starts_with("requirements")
        || words().any(|word| Path::new(word).file_name() == path.file_name())
}

/// Moves the root layer and the home, which is at `home` inside, to `to`.
fn take_layers(paths: &AttemptPaths, home: &Path, to: &Path) -> Result<()> {
    let placed: PathBuf = to.join(HOME).join(home.strip_prefix("/").unwrap_or(home));
    dirs::create_private(to)?;
    (std::fs::create_dir_all(&placed))
        .and_then(|()| std::fs::rename(&paths.home, &placed))
        .and_then(|()| std::fs::rename(&paths.root, to.join(ROOT)))
        .context("cannot keep what the setup made")
}
