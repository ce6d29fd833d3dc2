"""Measures what each live attempt of a batch costs its caller.

usage: measure.py kubernetes|slurm JOBS...

Each worker holds one request open through the relay. The reply is silent at first, and then
streams as a model's does. Memory is the proportional set size, so shared pages count once.
"""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kube import Kubernetes
from slurm import Slurm
from world import World, eventually

WINDOW = 30
EVENTS_PER_SECOND = 10
EVENT = b"data: " + b"x" * 120 + b"\n\n"


class Upstream(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.2", 0), Reply)
        self.clients, self.flow, self.end = [], threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Reply(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        self.server.clients.append(self)
        self.server.flow.wait()
        while not self.server.end.wait(1 / EVENTS_PER_SECOND):
            self.wfile.write(EVENT)


def stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def carriers(pid):
    """The kubectl and srun processes below `pid`."""
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            if Path(f"/proc/{child}/comm").read_text().strip() in ("kubectl", "srun"):
                yield from [child, *carriers(child)]


def mebibytes(pids):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.partition("\nPss:")[2].split()[0]) for text in rollups) / 1024


def seconds(pids, fields=slice(11, 13)):
    return sum(int(ticks) for pid in pids for ticks in stat(pid)[fields]) / os.sysconf("SC_CLK_TCK")


def measure(site, remote, jobs):
    world, upstream = World.of_ordinary_user(site), Upstream()
    address = f"127.0.0.2:{upstream.server_port}"
    command = f"curl -fsNo /dev/null http://{address}/"
    tasks = world.tasks({"name": f"t{number}", "command": command} for number in range(jobs))
    words = ["batch", tasks, "--quiet", "--jobs", jobs, "--remote", remote, "--allow", address]
    batch = world.spawn("immure", *words)
    try:
        eventually("every worker runs", lambda: len(upstream.clients) == jobs, 1200)
        parts = {"immure": [batch.pid], "carriers": list(carriers(batch.pid))}
        # With the commands that have ended, such as sbatch and squeue.
        start = seconds([batch.pid], slice(11, 15)) + seconds(parts["carriers"])
        print(f"{jobs} attempts: {start / jobs * 1000:.0f} ms of processor time to start each")
        for phase in ["idle", "streaming"]:
            before = {name: seconds(pids) for name, pids in parts.items()}
            time.sleep(WINDOW)
            for name, pids in parts.items():
                rate = (seconds(pids) - before[name]) / WINDOW / jobs * 1000
                threads = sum(int(stat(pid)[17]) for pid in pids) / jobs
                files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids) / jobs
                print(
                    f"  {phase:9} {name:8} each: {mebibytes(pids) / jobs:5.2f} MiB, "
                    f"{rate:.2f} ms/s, {threads:.1f} threads, {files:.1f} open files",
                    flush=True,
                )
            upstream.flow.set()
    except BaseException:
        batch.terminate()
        raise
    upstream.end.set()
    world.finish(batch)


if __name__ == "__main__":
    counts = [int(word) for word in sys.argv[2:]]
    is_slurm = sys.argv[1] == "slurm"
    with Slurm(cpus=max(counts)) if is_slurm else Kubernetes() as site:
        for jobs in counts:
            measure(site, site.remote() if is_slurm else "k8s://immure", jobs)
