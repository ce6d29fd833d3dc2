"""A Slurm of two nodes on this host, with a munged of its own and no cgroups."""

import getpass
import os
import socket

from world import Site, eventually

NODES = ["n1", "n2"]

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={dir}/munge/socket
StateSaveLocation={dir}/controller
SlurmdSpoolDir={dir}/spool-%n
SlurmctldPidFile={dir}/controller.pid
SlurmdPidFile={dir}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=100000
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs={cpus} RealMemory=64000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs={cpus} RealMemory=64000
PartitionName=main Nodes=n1,n2 Default=YES State=UP
PartitionName=short Nodes=n1,n2 MaxTime=1 State=UP
PartitionName=closed Nodes=n1,n2 State=DOWN
"""


class Slurm(Site):
    def __init__(self, cpus):
        super().__init__("slurm")
        host = socket.gethostname().split(".")[0]
        text = CONFIGURATION.format(host=host, user=getpass.getuser(), dir=self.dir, cpus=cpus)
        self.env["SLURM_CONF"] = str(self.write("slurm.conf", text))
        self.nodes = self.dir / "nodes"
        self.nodes.mkdir()
        self.nodes.chmod(0o1777)

    def remote(self, partition="", *settings):
        return "&".join([f"slurm://{partition}?state={self.nodes}", *settings])

    def boot(self):
        munge = self.write("munge/key", os.urandom(64).hex(), 0o600).parent
        files = [f"--{name}-file={munge}/{name}" for name in ["key", "pid", "seed"]]
        self.start(
            "munged", "munged", "--foreground", "--force", f"--socket={munge}/socket", *files
        )
        eventually("munged listens", (munge / "socket").exists)
        for name in ["controller", *(f"spool-{node}" for node in NODES)]:
            (self.dir / name).mkdir()
        self.start("slurmctld", "slurmctld", "-D")
        for node in NODES:
            self.start(node, "slurmd", "-D", "-N", node)
        eventually(
            "both nodes are idle",
            lambda: self.call("sinfo", "-hpmain", "-o%D %t", check=False) == "2 idle",
        )

    def jobs(self, *filters):
        return self.call("squeue", "--noheader", "--format=%i", *filters).split()

    def processes(self):
        """The command lines of all processes that jobs and callers started, by pid."""
        found, ours = {}, [os.getpid(), *(server.pid for server in self.servers.values())]
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            try:
                with open(f"/proc/{pid}/cmdline") as line, open(f"/proc/{pid}/mountinfo") as mounts:
                    words = line.read().replace("\0", " ")
                    # A worker has a network of its own, and is known by its mounts.
                    is_here = os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")
                    if pid not in ours and (is_here or self.dir.name in mounts.read()):
                        found[pid] = words
            except OSError:
                continue
        return {pid: words for pid, words in found.items() if words and "slurmscriptd" not in words}

    def close(self, has_failed):
        if "slurmctld" in self.servers and (left := self.jobs()):
            self.call("scancel", *left, check=False)
            eventually("the jobs have ended", lambda: not self.jobs())
        super().close(has_failed)
