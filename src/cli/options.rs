//! The options that say how to confine, shared by `run`, `resume` and `spec`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;

use super::authority::flags::{ACCESS, GrantFlags};
use super::target;
use crate::base::{Budget, Context, Result, Size, Span};
use crate::policy::Publish;
use crate::policy::grant::PortGrant;
use crate::policy::{
    Axis, Caches, EngineKind, Env, Filesystem, GrantSpec, LimitMode, Limits, Policy,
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
    /// What confines the worker [default: crun, or podman with --image]
    #[arg(long)]
    engine: Option<EngineKind>,
    /// Run in an image, by name or from an archive, in place of the host's /usr
    #[arg(long, value_name = "NAME|FILE")]
    image: Option<String>,
    /// Accept an engine that lacks an axis: filesystem, network, process, privileges, syscalls or all
    #[arg(long, value_name = "AXIS", value_delimiter = ',', value_parser = axes)]
    without: Vec<BTreeSet<Axis>>,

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
    /// How much the worker may write to its workspace and home; polled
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

const LIMITS: &str = "Limits";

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
            flags,
            policy_file: self.policy,
            policy_sha256: self.policy_sha256,
            waived: self.without.into_iter().flatten().collect(),
            ..RunRequest::default()
        })
    }
}
