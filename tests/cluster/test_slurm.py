"""`--remote slurm://` and `batch`, against a real Slurm."""

import collections
import json
import os
import random
import signal
import time
import unittest

from slurm import NODES, Slurm
from world import World, eventually, main

slurm = Slurm(cpus=12)


class Jobs(unittest.TestCase):
    def setUp(self):
        self.world = World.of_ordinary_user(slurm)

    def tearDown(self):
        self.world.immure("lockdown", "on", status=None)
        eventually("the queue is empty", lambda: not slurm.jobs(), 120)
        try:
            eventually("no process is left", lambda: not slurm.processes(), 60)
        finally:
            self.assertEqual(slurm.processes(), {})

    def assert_nodes_keep_nothing_of(self, attempt):
        self.assertEqual(list(slurm.nodes.glob(f"*/*/{attempt}")), [])

    def test_a_job_gets_the_limits_and_the_options_and_no_key(self):
        for world in [self.world, World(slurm)]:
            remote = slurm.remote("main", "comment=mine")
            world.env["OPENAI_API_KEY"] = "canary-key"
            attempt = world.detach(remote, "echo made >new.txt", "--memory", "2g", "--cpus", "1.5")
            evidence = world.inspect()
            job = evidence["allocation"]["name"]
            listed = slurm.call("squeue", "-hj", job, "-o%m %C %k %N")
            self.assertEqual(listed, f"2G 2 mine {evidence['allocation']['node']}")
            # This Slurm has no cgroups, and the evidence must not pretend otherwise.
            self.assertEqual(
                evidence["limits"]["enforced_by"], {"memory": "rlimit", "cpus": "nobody"}
            )
            self.assertEqual(world.exec(attempt, "ulimit -d"), str(2 << 20))

            def holders_of_the_key():
                for pid, words in slurm.processes().items():
                    with open(f"/proc/{pid}/environ", "rb") as environment:
                        yield from (
                            [pid]
                            if "immure" in words and b"canary-key" in environment.read()
                            else []
                        )

            self.assertEqual(list(holders_of_the_key()), [evidence["supervisor"]["pid"]])
            world.immure("stop")
            self.assertEqual(world.immure("resume", "--", "cat", "new.txt").stdout, "made")
            self.assert_nodes_keep_nothing_of(attempt)

    def test_a_waiting_job_shows_slurms_reason_and_a_hopeless_one_is_an_error(self):
        waiting = self.world.spawn(
            "immure", "run", "--remote", slurm.remote("closed"), "--", "true"
        )
        eventually("ps has the reason", lambda: "PartitionDown" in self.world.immure("ps").stdout)
        waiting.terminate()
        self.assertIn("PartitionDown", self.world.finish(waiting, 143).stderr)
        for remote, says in [
            (slurm.remote("short", "time=10"), "PENDING: Partition"),
            (slurm.remote("closed", "wait=1s"), "nothing started"),
            (slurm.remote("absent"), "invalid partition"),
            ("slurm://?state=/proc", "not a directory of yours"),
        ]:
            self.assertIn(
                says, self.world.immure("run", "--remote", remote, "--", "true", status=125).stderr
            )
        self.assertEqual(self.world.immure("ps", "--all", "--json").stdout, "[]")

    def test_doctor_tries_a_job(self):
        report = json.loads(
            self.world.immure("doctor", "--json", "--remote", slurm.remote()).stdout
        )
        self.assertEqual(report["engines"][0]["axes"]["network"], "observed")

    def test_an_attempt_outlives_its_srun_and_the_controller(self):
        attempt = self.world.detach(slurm.remote(), "echo kept >/tmp/memory")
        (srun,) = self.world.carriers(attempt)
        slurm.restart("slurmctld", signal.SIGTERM)
        os.kill(srun, signal.SIGKILL)
        eventually("another srun carries the link", lambda: len(self.world.carriers(attempt)) > 1)
        self.assertEqual(self.world.exec(attempt, "cat /tmp/memory"), "kept")

    def test_the_sdk_uses_a_job(self):
        self.assertIn(self.world.use_sdk(slurm.remote()), NODES)

    def test_the_work_of_a_cancelled_job_comes_back_through_its_node(self):
        attempt = self.world.detach(slurm.remote(), "echo so far >work.txt")
        slurm.call("scancel", self.world.inspect()["allocation"]["name"])
        self.world.immure("wait", status=None)
        self.assertEqual(self.world.inspect()["state"], "settled")
        self.assertIn("+so far", self.world.immure("diff").stdout)
        self.assert_nodes_keep_nothing_of(attempt)

    def test_reconcile_brings_the_work_of_a_killed_caller_also_once_the_job_has_ended_by_itself(
        self,
    ):
        for settings, lasts in [([], True), (["reconnect=1s", "keep=1s"], False)]:
            attempt = self.world.detach(slurm.remote("", *settings), "echo so far >work.txt")
            os.kill(self.world.inspect()["supervisor"]["pid"], signal.SIGKILL)
            eventually("it reads unknown", lambda: self.world.inspect()["state"] == "unknown")
            eventually(
                "the job is as it should be", lambda lasts=lasts: bool(slurm.jobs()) == lasts
            )
            self.world.immure("reconcile")
            self.assertIn("+so far", self.world.immure("diff").stdout)
            self.assert_nodes_keep_nothing_of(attempt)
            eventually("the queue is empty", lambda: not slurm.jobs(), 60)

    def test_a_batch_of_200_accounts_for_every_task_while_jobs_are_cancelled_at_random(self):
        starts = self.world.home / "starts"
        self.world.finish(self.world.spawn("mkdir", starts))
        names = [f"task-{number}" for number in range(200)]
        script = "echo {0} >out; echo {0} >>{1}/all; sleep 1"
        tasks = self.world.tasks(
            {"name": name, "command": script.format(name, starts)} for name in names
        )
        words = ["batch", tasks, "--jobs", "20", "--remote", slurm.remote(), "--write", starts]
        output = self.world.home / "results.jsonl"
        batch = self.world.spawn(
            "sh", "-c", f'exec immure "$@" >{output} 2>{output}.err', "sh", *words
        )
        chance, cancelled = random.Random(18), 0
        while batch.poll() is None:
            time.sleep(0.7)
            if cancelled < 30 and (jobs := slurm.jobs()):
                slurm.call("scancel", chance.choice(jobs), check=False)
                cancelled += 1
        self.world.finish(batch, 1)
        first = [json.loads(line) for line in output.read_text().splitlines()]
        self.assertCountEqual([result["task"] for result in first], names)

        # A job that was to fetch work may have been cancelled too. The next run settles that.
        results = [
            json.loads(line) for line in self.world.immure(*words, status=1).stdout.splitlines()
        ]
        self.assertCountEqual([result["task"] for result in results], names)
        self.assertEqual({result["state"] for result in results}, {"settled"})
        self.assertEqual({result["node"] for result in results}, set(NODES))
        runs = collections.Counter((starts / "all").read_text().split())
        self.assertEqual(set(runs.values()), {1})
        for result in results:
            if result["task"] in runs:
                self.assertEqual(result["files_changed"], 1, result)
            else:
                self.assertNotEqual(result["outcome"]["status"], 0, result)
            self.assert_nodes_keep_nothing_of(result["attempt"])
        failed = sum(result["outcome"]["status"] != 0 for result in results)
        self.assertTrue(0 < failed <= cancelled, (failed, cancelled))
        self.assertEqual(self.world.immure("ps", "--json").stdout, "[]")


if __name__ == "__main__":
    main(slurm)
