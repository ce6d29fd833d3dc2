//! Runs an attempt as a Slurm job.
//!
//! `sbatch` starts the job, so that it outlives the caller, and each link is a step that `srun`
//! adds to it.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use super::address::Partition;
use super::cluster::{Cluster, Needs, Phase, Status, name_of};
use super::tool::Tool;
use crate::base::text::shell_word;
use crate::base::{Context, ErrorKind, Result, Span};
use crate::record::limits::Enforcer;
use crate::record::remote::Allocation;

/// A home is often shared between nodes and with the caller, and immure's state must not be.
const STATE: &str = "/var/tmp";
/// The reasons of a pending job that no other job's end will change.
const HOPELESS: &str = "BadConstraints DependencyNeverSatisfied InvalidAccount InvalidQOS \
                        PartitionConfig PartitionNodeLimit PartitionTimeLimit AccountNotAllowed \
                        QOSNotAllowed MaxMemPerLimit";

pub struct Slurm {
    sbatch: Tool,
    srun: Tool,
    squeue: Tool,
    scancel: Tool,
    partition: Partition,
    id: String,
    keep: Duration,
}

/// Whether Slurm's commands get a variable. They hand all that they have to the node, so this
/// leaves out every key. It also leaves out what would tie the job to one that the caller runs in.
fn is_passed(name: &str) -> bool {
    let names = "PATH HOME USER LOGNAME LANG LD_LIBRARY_PATH XDG_CONFIG_HOME XDG_DATA_HOME \
                 IMMURE_TOOLROOT SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SBATCH_ACCOUNT \
                 SBATCH_PARTITION SBATCH_QOS SBATCH_RESERVATION SBATCH_TIMELIMIT";
    names.split_whitespace().any(|passed| passed == name)
}

impl Slurm {
    pub fn new(
        partition: &Partition,
        id: &str,
        keep: Duration,
        checkout: &Path,
        context: &Context,
    ) -> Result<Self> {
        let find = |name| Tool::find(name, checkout, context).map(|tool| tool.with_only(is_passed));
        Ok(Self {
            srun: find("srun")?,
            sbatch: find("sbatch")?,
            squeue: find("squeue")?,
            scancel: find("scancel")?,
            partition: partition.clone(),
            id: id.into(),
            keep,
        })
    }

    /// Shell commands that find immure and its state on a node, and say why if they fail.
    fn prelude(&self) -> String {
        let base = shell_word(self.partition.state.as_deref().unwrap_or(STATE));
        format!(
            "export PATH=\"$PATH:$HOME/.cargo/bin:$HOME/.local/bin\" \
                    IMMURE_HOME={base}/\"immure-$(id -u)-$SLURMD_NODENAME\"
            if ! command -v immure >/dev/null; then
                echo \"immure is not on the PATH of $SLURMD_NODENAME\" >&2; false
            elif ! mkdir -p -m 700 \"$IMMURE_HOME\" || [ -L \"$IMMURE_HOME\" ] || [ ! -O \"$IMMURE_HOME\" ]; then
                echo \"$IMMURE_HOME is not a directory of yours; name another with ?state=DIR\" >&2; false
            fi"
        )
    }
}

#[async_trait]
impl Cluster for Slurm {
    fn kind(&self) -> Enforcer {
        Enforcer::Slurm
    }

    async fn submit(&self, needs: &Needs) -> Result<Result<Allocation, String>> {
        // A job that cannot serve stays for a moment, so that its first step can tell why.
        let script = format!(
            "#!/bin/sh\n{} || exec sleep 60\nexec immure serve --hold {} --keep {}\n",
            self.prelude(),
            self.id,
            Span(self.keep)
        );
        let mut command = self.sbatch.command();
        command.arg("--output=/dev/null").args(&self.partition.options);
        command.args(self.partition.name.iter().map(|name| format!("--partition={name}")));
        command.args(needs.memory.map(|size| format!("--mem={}M", size.0.div_ceil(1 << 20))));
        command.args(needs.cpus.map(|cpus| format!("--cpus-per-task={}", cpus.ceil())));
        command.args(needs.node.iter().map(|node| format!("--nodelist={node}")));
        command
            .args("--parsable --nodes=1 --ntasks=1 --no-requeue --export=ALL --chdir=/".split(' '));
        command.arg(format!("--job-name={}", name_of(&self.id)));
        let printed = match self.sbatch.output(&mut command, script.as_bytes()).await {
            Ok(printed) => printed,
            Err(error) => {
                let said = error.one_line();
                return match () {
                    () if said.contains("MaxSubmitJob") => Ok(Err(said)),
                    () if said.contains("Unable to contact") || said.contains("timed out") => {
                        Err(error.remedy("check that `sinfo` works"))
                    }
                    () => Err(error.with_kind(ErrorKind::InvalidInput).remedy(
                        "check the partition, the limits and the options after `?` against `sinfo`",
                    )),
                };
            }
        };
        let job =
            printed.lines().last().and_then(|line| line.split(';').next()?.parse::<u64>().ok());
        let job = job.ok_or_else(|| {
            ErrorKind::Unsupported.error("sbatch gave no job id").because(format!("{printed:.200}"))
        })?;
        Ok(Ok(Allocation { name: job.to_string(), ..Allocation::default() }))
    }

    async fn status(&self, job: &Allocation) -> Result<Status> {
        let mut command = self.squeue.command();
        command.args(["--noheader", "--states=all", "--format=%j|%T|%B|%r"]);
        command.arg(format!("--jobs={}", job.name));
        let listed = match self.squeue.output(&mut command, b"").await {
            Err(error) if error.one_line().contains("Invalid job id") => String::new(),
            listed => listed?,
        };
        Ok(status_of(&job.name, &name_of(&self.id), &listed))
    }

    fn enter(&self, job: &Allocation) -> Command {
        let mut command = self.srun.command();
        // Without `--unbuffered`, Slurm holds output back until a line ends.
        let options = "--overlap --unbuffered --quiet --nodes=1 --ntasks=1 --mpi=none --export=ALL";
        command.arg(format!("--jobid={}", job.name)).args(options.split(' '));
        command.args(["/bin/sh", "-c", &format!("{} && exec immure serve", self.prelude())]);
        command
    }

    async fn release(&self, _: Option<&Allocation>) -> Result<()> {
        let mut command = self.scancel.command();
        command.args(["--quiet", &format!("--name={}", name_of(&self.id))]);
        self.scancel.output(&mut command, b"").await.map(drop)
    }

    fn leaves_files_on_node(&self) -> bool {
        true
    }
}

/// Reads the line of `squeue` for the job `id`. One with another `name` has only reused the id.
fn status_of(id: &str, name: &str, listed: &str) -> Status {
    let fields: Vec<_> = listed.lines().next().unwrap_or_default().splitn(4, '|').collect();
    let (state, node, reason) = match fields[..] {
        [found, state, node, reason] if found == name => (state, node, reason.trim()),
        _ => return Phase::Ended(format!("Slurm no longer knows the job {id}")).into(),
    };
    let said = match reason {
        "None" | "" => format!("the job {id} is {state}"),
        _ => format!("the job {id} is {state}: {reason}"),
    };
    let is_hopeless =
        HOPELESS.split_whitespace().any(|word| word == reason) || reason.contains("PerJob");
    let phase = match state {
        "RUNNING" => Phase::Running(node.into()),
        "PENDING" if is_hopeless => Phase::Stuck(
            ErrorKind::InvalidInput
                .error(said)
                .remedy("ask for what the partition allows: see `scontrol show partition`"),
        ),
        "BOOT_FAIL" | "CANCELLED" | "COMPLETED" | "COMPLETING" | "DEADLINE" | "FAILED"
        | "NODE_FAIL" | "OUT_OF_MEMORY" | "PREEMPTED" | "TIMEOUT" => Phase::Ended(said),
        _ => Phase::Waiting(said),
    };
    Status { phase, ran_out_of_memory: state == "OUT_OF_MEMORY" || reason == "OutOfMemory" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_another_name_is_not_ours_and_one_killed_for_memory_says_so() {
        let status = |line| status_of("7", "immure-a", line);
        assert_eq!(status("immure-a|RUNNING|n1|None\n").phase, Phase::Running("n1".into()));
        assert!(matches!(status("other|RUNNING|n1|None\n").phase, Phase::Ended(_)));
        assert!(status("immure-a|OUT_OF_MEMORY|n1|OutOfMemory\n").ran_out_of_memory);
        assert!(!status("immure-a|CANCELLED|n1|None\n").ran_out_of_memory);
    }
}
