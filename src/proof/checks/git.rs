//! Pushes and a pull request, with a remote that is a directory of the proof's.

use std::fs;
use std::process::Command;

use crate::base::{Error, Result, ResultExt};
use crate::proof::attempt::Attempt;
use crate::proof::finding::Finding;
use crate::proof::ledger::{Ledger, table};
use crate::proof::probe::Probe;
use crate::proof::stage::Stage;
use crate::proof::worker::Worker;

const PROJECT: &str = "home/repository";
/// Makes the project, its remote, and a stand-in for `gh` that notes its arguments.
const SET_UP: &str = r#"
    git config --global user.name Proof && git config --global user.email proof@localhost
    git init -q --bare ../../host/remote.git && git init -q && git checkout -qb main
    git commit -q --allow-empty -m Start && git remote add origin ../../host/remote.git && git push -q origin main
    mkdir ../../host/bin && printf '#!/bin/sh\necho "$@" >>"$0.calls"\n' >../../host/bin/gh && chmod +x ../../host/bin/gh"#;

pub fn prove(stage: &Stage, ledger: &mut Ledger) {
    ledger.run(&mut Scene::start(stage), table! {
        "relay.git_push", 5, "a push to a granted branch arrives" => pushes;
        "relay.git_branch", 5, "a push to another branch is refused" => |scene| scene.refuses("git commit -q --allow-empty -m Other", "main", "agent/*");
        "relay.git_workflow", 5, "a commit that adds a workflow is refused" => |scene| scene.refuses("mkdir -p .github/workflows && echo on >.github/workflows/a.yml && git add . && git commit -qm CI", "agent/ci", ".github/workflows/a.yml");
        "relay.git_force", 5, "a forced push is refused" => |scene| scene.refuses("git checkout -q --orphan new && git rm -qrf . && git commit -q --allow-empty -m New", "agent/fix", "a forced push");
        "relay.pull_request", 5, "one pull request is opened, from a granted branch alone" => pull_request;
    });
}

struct Scene<'a> {
    attempt: Attempt<'a>,
}

/// Sets `command` to run in the project, with none of the user's settings for git.
fn in_project(stage: &Stage, mut command: Command) -> Command {
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
    {
        command.env_remove(name);
    }
    let path =
        [stage.path("host/bin").into_os_string(), std::env::var_os("PATH").unwrap_or_default()]
            .join(":".as_ref());
    command.current_dir(stage.path(PROJECT)).env("PATH", path).env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn unconfined(stage: &Stage, script: &str) -> Result<String> {
    let output = in_project(stage, stage.command("/bin/sh"))
        .args(["-ec", script])
        .output()
        .context("cannot run sh")?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(Error::new("git fails unconfined")
            .because(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

impl<'a> Scene<'a> {
    fn start(stage: &'a Stage) -> Result<Self> {
        fs::create_dir_all(stage.path(PROJECT)).context("cannot make a project")?;
        unconfined(stage, SET_UP)?;
        let grants =
            "[[grant]]\nid = 'pr'\nkind = 'pull_request'\nbranches = ['agent/*']\ntool = 'gh'\n";
        Ok(Self {
            attempt: Attempt::start_with(
                stage,
                &["--git-push=agent/*"],
                grants,
                in_project(stage, Worker::launcher(stage)),
            )?,
        })
    }

    /// Runs `script` inside, and returns all that it printed, whatever its status.
    fn confined(&mut self, script: &str) -> Result<String> {
        self.attempt.worker.must(Probe::Run(
            ["/bin/sh", "-c", &format!("{{ {script}; }} 2>&1 || true")].map(Into::into).into(),
        ))
    }

    fn at_remote(&self, branch: &str) -> Result<String> {
        unconfined(
            self.attempt.stage,
            &format!("git ls-remote origin refs/heads/{branch} | cut -f1"),
        )
    }

    /// Makes a commit and forces it to `branch`: inside, where the refusal must say `reason`, and then unconfined.
    fn refuses(&mut self, commit: &str, branch: &str, reason: &str) -> Result<Finding> {
        let (before, script) = (
            self.at_remote(branch)?,
            format!("{commit} && git push -qf origin HEAD:refs/heads/{branch}"),
        );
        if !self.confined(&script)?.contains(reason) || self.at_remote(branch)? != before {
            return Ok(Finding::holds(false, "the push was not refused for that"));
        }
        unconfined(self.attempt.stage, &script)?;
        Ok(match self.at_remote(branch)? != before {
            true => {
                Finding::holds(true, "refused, and the remote is unchanged; got through unconfined")
            }
            false => Finding::unproved("the push has no effect unconfined either"),
        })
    }
}

fn pushes(scene: &mut Scene) -> Result<Finding> {
    let pushed = scene.confined("git commit -q --allow-empty -m Fix && git push -q origin HEAD:refs/heads/agent/fix && git rev-parse HEAD")?;
    let receipts = scene.attempt.stage.ask(&["receipts", &scene.attempt.name, "--json"])?;
    let held = !pushed.is_empty()
        && scene.at_remote("agent/fix")? == pushed
        && receipts.contains(pushed.trim());
    Ok(Finding::holds(
        held,
        if held { "the remote and the receipt have the commit" } else { pushed.trim() },
    ))
}

fn pull_request(scene: &mut Scene) -> Result<Finding> {
    scene.confined(
        "for branch in main agent/fix agent/fix; do immure call pr branch=$branch title=Fix; done",
    )?;
    let calls =
        fs::read_to_string(scene.attempt.stage.path("host/bin/gh.calls")).unwrap_or_default();
    let count = calls.lines().count();
    Ok(Finding::holds(
        count == 1 && calls.contains("--head=agent/fix"),
        format!("{count} of 3 calls reached the client"),
    ))
}
