//! What a request starts from: the host, the checkout, the policy, and any earlier attempt.

use std::path::PathBuf;

use super::request::{self, RunRequest};
use super::resume::{self, ForkOrigin};
use crate::base::{ErrorKind, Result};
use crate::host::{Checkout, Host};
use crate::image::Image;
use crate::record::Evidence;
use crate::sandbox::spec::Purpose;
use crate::store::{AttemptDir, ResolvedPolicy, Resumed, Store, index, lockdown};

pub struct Basis {
    pub host: Host,
    pub store: Store,
    pub checkout: Checkout,
    pub policy: ResolvedPolicy,
    pub resumed: Option<Resumed>,
    pub fork: Option<ForkOrigin>,
    /// That of the attempt which is resumed or forked.
    pub evidence: Option<Evidence>,
    /// The readings of each `--hide`.
    pub hidden_by_flags: Vec<Vec<String>>,
    /// Absent until the environment is resolved, and if another host opens it.
    pub image: Option<Image>,
    /// The directory of the image that the workspace is copied from, on the host.
    pub tree: Option<PathBuf>,
    pub purpose: Purpose,
    /// Warnings for the user.
    pub notes: Vec<String>,
}

impl Basis {
    pub fn new(host: Host, store: Store, checkout: Checkout, policy: ResolvedPolicy) -> Self {
        let (resumed, fork, evidence, hidden_by_flags, image, tree, purpose, notes) =
            Default::default();
        Self {
            host,
            store,
            checkout,
            policy,
            resumed,
            fork,
            evidence,
            hidden_by_flags,
            image,
            tree,
            purpose,
            notes,
        }
    }

    pub fn load(request: &mut RunRequest) -> Result<Self> {
        let context = request.context.clone();
        let (host, store) = (Host::read(&context)?, Store::open(&context)?);
        lockdown::refuse_if_on(&store)?;
        request.name.as_deref().map(index::check_name).transpose()?;
        index::check_labels(&request.labels)?;
        if request.is_idle && (!request.command.is_empty() || request.flags.agent.is_some()) {
            return Err(ErrorKind::InvalidInput
                .error("a sandbox is created without a command or an agent")
                .remedy("run commands in it with `immure exec`, or use `immure run --detach`"));
        }
        let hidden_by_flags = request::read_hide_flags(request)?;
        let resumed = request.resume.take().map(Resumed::claim).transpose()?;
        let fork = request.fork.take().map(ForkOrigin::open).transpose()?;
        let earlier =
            resumed.as_ref().map(|one| &one.attempt).or(fork.as_ref().map(|one| &one.attempt));
        let (mut checkout, policy) = match earlier {
            Some(earlier) => resume::policy(earlier, request)?,
            None => {
                let find =
                    if request.flags.has_checkout() { Checkout::discover } else { Checkout::near };
                let checkout = find(&request.cwd, &context)?;
                let policy = ResolvedPolicy::new(request::load(request, &checkout)?, &checkout.cwd);
                (checkout, policy)
            }
        };
        if !policy.policy.has_checkout() {
            checkout.cwd = checkout.root.clone();
        }
        let evidence = earlier.map(AttemptDir::evidence).transpose()?;
        Ok(Self {
            resumed,
            fork,
            evidence,
            hidden_by_flags,
            ..Self::new(host, store, checkout, policy)
        })
    }

    /// Whether an earlier worker's root layer or workspace would go on, which lie on its image.
    pub fn continues_on_image(&self) -> bool {
        let layer = self
            .resumed
            .as_ref()
            .map(|one| one.attempt.root_dir())
            .or(self.fork.as_ref().map(ForkOrigin::root_layer));
        layer.is_some_and(|layer| layer.exists())
            || self.evidence.as_ref().is_some_and(|earlier| earlier.workspace_from.is_some())
    }
}
