//! The way to one attempt's server: a host, or a pod or a job with its whole life.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::address::{Address, Target};
use super::cluster::{Cluster, Needs, Phase, Status};
use super::kubernetes::Kubernetes;
use super::slurm::Slurm;
use super::ssh;
use super::tool::Tool;
use crate::base::{Context, ErrorKind, Result, Span, lock};
use crate::record::limits::Enforcer;
use crate::record::remote::Allocation;

/// The pauses between questions to a cluster. They grow, since many attempts may wait at once.
const FIRST_POLL: Duration = Duration::from_millis(200);
const LAST_POLL: Duration = Duration::from_secs(10);

pub struct Route {
    pub address: Address,
    pub id: String,
    way: Way,
    allocation: Mutex<Option<Allocation>>,
}

enum Way {
    Ssh(Tool, String),
    Cluster(Box<dyn Cluster>),
}

impl Route {
    /// Finds the tools, and contacts nothing. `allocation` is what an earlier process was given.
    pub fn new(
        remote: &str,
        id: &str,
        allocation: Option<Allocation>,
        checkout: &Path,
        context: &Context,
    ) -> Result<Self> {
        let address = Address::parse(remote, context)?;
        let way = match &address.target {
            Target::Host(host) => Way::Ssh(Tool::find("ssh", checkout, context)?, host.clone()),
            Target::Namespace(namespace) => Way::Cluster(Box::new(Kubernetes::new(
                namespace,
                id,
                address.keep,
                checkout,
                context,
            )?)),
            Target::Partition(partition) => {
                Way::Cluster(Box::new(Slurm::new(partition, id, address.keep, checkout, context)?))
            }
        };
        Ok(Self { address, id: id.into(), way, allocation: allocation.into() })
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        if let Way::Cluster(cluster) = &self.way { Some(&**cluster) } else { None }
    }

    /// The kind of cluster, unless it is a host.
    pub fn scheduler(&self) -> Option<Enforcer> {
        self.cluster().map(Cluster::kind)
    }

    fn allocation(&self) -> Option<Allocation> {
        lock(&self.allocation).clone()
    }

    /// The command whose standard streams lead to the server.
    pub fn enter(&self, may_prompt: bool) -> Command {
        match &self.way {
            Way::Ssh(ssh, host) => ssh::enter(ssh, host, may_prompt),
            Way::Cluster(cluster) => cluster.enter(&self.allocation().unwrap_or_default()),
        }
    }

    /// How the pod or the job stands. `None` for a host, and if the cluster does not say.
    pub async fn status(&self) -> Option<Status> {
        self.cluster()?.status(&self.allocation()?).await.ok()
    }

    /// Asks for a pod or a job, and returns once it runs. `note` is told of each change.
    pub async fn allocate(
        &self,
        needs: &Needs,
        limit: Option<Duration>,
        mut note: impl FnMut(&Allocation),
    ) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        let (name, began, mut pause) = (&self.address.name, Instant::now(), FIRST_POLL);
        let (mut noted, mut last_answer) = (Allocation::default(), began);
        let mut update = |allocation: Allocation| {
            if allocation != noted {
                note(&allocation);
                noted = allocation;
            }
        };
        *lock(&self.allocation) = None;
        loop {
            let reason = match self.allocation() {
                None => match cluster.submit(needs).await {
                    Ok(Ok(made)) => {
                        update(lock(&self.allocation).insert(made).clone());
                        sleep(pause).await;
                        continue;
                    }
                    Ok(Err(reason)) => reason,
                    Err(error) => return Err(error.within(format!("cannot start on {name}"))),
                },
                Some(made) => match cluster.status(&made).await.map(|status| status.phase) {
                    Ok(Phase::Running(node)) => {
                        let running = Allocation { node: Some(node), ..made };
                        update(lock(&self.allocation).insert(running).clone());
                        return Ok(());
                    }
                    Ok(Phase::Waiting(reason)) => {
                        last_answer = Instant::now();
                        reason
                    }
                    Ok(Phase::Stuck(error)) => return Err(error),
                    Ok(Phase::Ending(reason) | Phase::Ended(reason)) => {
                        let error =
                            ErrorKind::Unreachable.error(format!("nothing started on {name}"));
                        return Err(error.because(reason).remedy("run it again"));
                    }
                    Err(error) if last_answer.elapsed() > self.address.reconnect => {
                        return Err(error.within(format!("{name} does not answer")));
                    }
                    Err(error) => error.one_line(),
                },
            };
            if let Some(limit) = limit.filter(|limit| began.elapsed() > *limit) {
                return Err(ErrorKind::LimitExceeded
                    .error(format!("nothing started on {name} in {}", Span(limit)))
                    .because(reason)
                    .remedy("ask for less, or allow more time with a setting such as ?wait=1h"));
            }
            update(Allocation { waiting: Some(reason), ..self.allocation().unwrap_or_default() });
            sleep(pause).await;
            pause = pause.mul_f32(1.3).min(LAST_POLL);
        }
    }

    /// The node on which the worker's files have outlasted their job, if they do.
    pub fn node_with_files(&self) -> Option<String> {
        self.cluster().filter(|cluster| cluster.leaves_files_on_node())?;
        self.allocation()?.node
    }

    /// Ends and removes the pod or the job.
    pub async fn release(&self) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        cluster.release(self.allocation().as_ref()).await
    }
}
