//! The options that say how to confine, shared by `run`, `resume` and `spec`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;

use super::authority::flags::{ACCESS, GrantFlags};
use super::target;
use crate::base::{Budget, Context, Result, Size, Span};
use crate::policy::Publish;
use crate::policy::grant::PortGrant;
use crate::policy::{
    Axis, Build, Caches, EngineKind, Env, Filesystem, GrantSpec, LimitMode, Limits, Policy,
};
use crate::service::request::RunRequest;

#[derive(clap::Args)]
pub struct Options {
    /// Run a coding agent: claude, codex, gemini, opencode, or a preset of your own
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Run the command itself, and not the agent of the policy or of the resumed attempt
    #[arg(long, conflicts_with = "agent")]
    no_agent: bool,
    /// Take the policy from FILE in place of the checkout's immure.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Accept the policy only if it has this hash, without `immure trust`
    #[arg(long, value_name = "HEX")]
    policy_sha256: Option<String>,
    /// What confines the worker [default: crun]
    #[arg(long)]
    engine: Option<EngineKind>,
    /// Accept an engine that lacks an axis: filesystem, network, process, privileges, syscalls or all
    #[arg(long, value_name = "AXIS", value_delimiter = ',', value_parser = axes)]
    without: Vec<BTreeSet<Axis>>,

    /// Run in an image in place of the host's /usr: a name, an archive or a Dockerfile
    #[arg(long, value_name = "NAME|FILE", help_heading = IMAGE)]
    image: Option<String>,
    /// Run in the image of the checkout's devcontainer.json
    #[arg(long, help_heading = IMAGE)]
    devcontainer: bool,
    /// Be this user of the image, such as root, with no capability; @image is the image's own
    #[arg(long, value_name = "USER[:GROUP]", help_heading = IMAGE)]
    user: Option<String>,
    /// Let the worker write all over the image, to a layer of its own
    #[arg(long, help_heading = IMAGE)]
    writable_root: bool,
    /// Make this directory of the image the workspace, in place of the checkout
    #[arg(long, value_name = "DIR", help_heading = IMAGE)]
    workspace_from: Option<String>,
    #[command(flatten)]
    build: BuildFlags,
    /// Give the worker no copy of a checkout; in an image it starts in WORKDIR
    #[arg(long, conflicts_with = "workspace_from")]
    no_checkout: bool,
    /// The directory inside to start in
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,

    /// Let the worker read PATH
    #[arg(long, value_name = "PATH", help_heading = ACCESS)]
    read: Vec<PathBuf>,
    /// Let the worker change PATH directly, with no review
    #[arg(long, value_name = "PATH", help_heading = ACCESS)]
    write: Vec<PathBuf>,
    /// Let the worker write to a directory, and throw its changes away
    #[arg(long, value_name = "PATH", help_heading = ACCESS)]
    scratch: Vec<PathBuf>,
    /// Leave matching paths of the checkout out
    #[arg(long, value_name = "GLOB", help_heading = ACCESS)]
    hide: Vec<String>,
    /// Bring matching ignored paths of the checkout in
    #[arg(long, value_name = "GLOB", help_heading = ACCESS)]
    include: Vec<String>,
    /// How node_modules, target and the like come in [default: copy, or overlay if too large]
    #[arg(long, value_name = "HOW", help_heading = ACCESS)]
    caches: Option<Caches>,
    /// Bring the git hooks that lie outside the working tree in
    #[arg(long, help_heading = ACCESS)]
    hooks: bool,
    /// Take a checkpoint this often if something has changed; 0s is never [default: 5m for an agent]
    #[arg(long, value_name = "TIME")]
    checkpoint_every: Option<Span>,
    /// Set a variable, or pass the host's
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = ACCESS)]
    env: Vec<String>,
    /// Grant connections to a host; ports 80 and 443 unless one is named
    #[arg(long, value_name = "HOST[:PORT]", help_heading = ACCESS)]
    allow: Vec<String>,
    /// Lead a loopback port inside to a service; to the same port of this host unless one is named
    #[arg(long, value_name = "PORT[=HOST:PORT]", help_heading = ACCESS)]
    port: Vec<PortGrant>,
    #[command(flatten)]
    grants: GrantFlags,
    /// Use the login of your subscription for the agent; it stays on the host
    #[arg(long, help_heading = ACCESS)]
    login: bool,
    /// Show a port of the worker on the host's loopback; HOST 0 picks a free one
    #[arg(long, value_name = "[HOST:]PORT", help_heading = ACCESS)]
    publish: Vec<Publish>,
    /// Let the worker's processes trace each other, for gdb, strace and LeakSanitizer
    #[arg(long, help_heading = ACCESS)]
    debug: bool,
    /// What the model may use, in tokens such as 2M or in money such as 5usd
    #[arg(long, value_name = "AMOUNT", help_heading = LIMITS)]
    budget: Option<Budget>,
    /// Memory, such as 4g [default: half of the host's]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Size>,
    /// Processes and threads [default: 4096]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pids: Option<u32>,
    /// Processors' worth of time, such as 1.5
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    cpus: Option<f64>,
    /// How much the worker may write to its workspace, home and root; polled
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    disk: Option<Size>,
    /// End the attempt after this long, such as 2h, with status 124
    #[arg(long, value_name = "TIME", help_heading = LIMITS)]
    timeout: Option<Span>,
    /// The time between SIGTERM and the kill [default: 3s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS)]
    grace: Option<Span>,
    /// What enforces memory and pids
    #[arg(long, value_name = "MODE", help_heading = LIMITS)]
    limits: Option<LimitMode>,

    /// The command, or with --agent the agent's arguments
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(skip)]
struct BuildFlags {
    /// Give a Dockerfile's ARG a value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = IMAGE)]
    build_arg: Vec<(String, String)>,
    /// What a Dockerfile's COPY reads [default: the checkout]
    #[arg(long, value_name = "DIR", help_heading = IMAGE)]
    build_context: Option<PathBuf>,
    /// The stage of a Dockerfile to build
    #[arg(long, value_name = "STAGE", help_heading = IMAGE)]
    build_target: Option<String>,
    /// Build the Dockerfile and run the setup commands again, though nothing has changed
    #[arg(long, help_heading = IMAGE)]
    rebuild: bool,
}

const IMAGE: &str = "Image";
const LIMITS: &str = "Limits";

/// The labels that `--label` flags give. One without `=` has an empty value.
pub fn labels(flags: &[String]) -> BTreeMap<String, String> {
    let pairs = flags.iter().map(|label| label.split_once('=').unwrap_or((label, "")));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn axes(name: &str) -> Result<BTreeSet<Axis>, String> {
    match name {
        "all" => Ok(Axis::ALL.iter().copied().collect()),
        _ => Axis::from_str(name, false).map(|axis| [axis].into()).map_err(|_| {
            "the axes are filesystem, network, process, privileges, syscalls and all".into()
        }),
    }
}

impl Options {
    pub fn into_request(self) -> Result<RunRequest> {
        let mut env = Env::default();
        for entry in self.env {
            match entry.split_once('=') {
                Some((name, value)) => drop(env.set.insert(name.into(), value.into())),
                None => env.pass.push(entry),
            }
        }
        let Self {
            read,
            write,
            scratch,
            hide,
            include,
            memory,
            pids,
            cpus,
            disk,
            timeout,
            grace,
            ..
        } = self;
        let flags = Policy {
            engine: self.engine,
            image: self.image,
            user: self.user,
            writable_root: self.writable_root.then_some(true),
            workdir: self.workdir,
            checkout: self.no_checkout.then_some(false),
            workspace_from: self.workspace_from,
            devcontainer: self.devcontainer.then_some(true),
            build: Build {
                context: self.build.build_context,
                args: self.build.build_arg.into_iter().collect(),
                target: self.build.build_target,
            },
            agent: self.agent,
            publish: self.publish,
            debug: self.debug.then_some(true),
            budget: self.budget,
            login: self.login.then_some(true),
            filesystem: Filesystem {
                read,
                write,
                scratch,
                hide,
                include,
                caches: self.caches,
                hooks: self.hooks.then_some(true),
                checkpoint_every: self.checkpoint_every,
                ..Default::default()
            },
            env,
            limits: Limits {
                memory,
                pids,
                cpus,
                disk,
                timeout,
                grace,
                mode: self.limits,
                ..Default::default()
            },
            grant: self
                .allow
                .iter()
                .map(|host| GrantSpec::allow_host(host))
                .chain(
                    self.port.into_iter().map(GrantSpec::port).chain(self.grants.grants()).map(Ok),
                )
                .collect::<Result<_>>()?,
            ..Policy::default()
        };
        Ok(RunRequest {
            context: Context::of_process(),
            cwd: target::current_dir()?,
            command: self.command,
            no_agent: self.no_agent,
            rebuild: self.build.rebuild,
            flags,
            policy_file: self.policy,
            policy_sha256: self.policy_sha256,
            waived: self.without.into_iter().flatten().collect(),
            ..RunRequest::default()
        })
    }
}
