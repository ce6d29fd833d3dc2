"""`--remote k8s://`, against a real Kubernetes.

A pod takes many seconds under emulation, so each one serves for several checks.
"""

import json
import os
import signal
import unittest

from kube import Kubernetes
from model import Model
from world import World, eventually, main

REMOTE = "k8s://immure"
cluster = Kubernetes()


class Pods(unittest.TestCase):
    def setUp(self):
        self.world = World.of_ordinary_user(cluster)

    def tearDown(self):
        self.world.immure("lockdown", "on", status=None)
        eventually("no pod is left", lambda: not cluster.kubectl("get", "pods", "-oname"))

    def template(self, name, spec=None, **container):
        """The remote whose pods have `spec`, and whose container has the other settings."""
        spec = {"containers": [{"name": "immure", **container}], **(spec or {})}
        text = f"apiVersion: v1\nkind: Pod\nmetadata: {{name: any}}\nspec: {json.dumps(spec)}\n"
        return f"{REMOTE}?template={cluster.write(f'{name}.yaml', text)}"

    def test_a_pod_has_its_limits_and_no_privilege_and_the_proof_passes_in_it(self):
        flags = ["--memory", "1g", "--cpus", "1"]
        attempt = self.world.detach("k8s://test/immure", "echo so far >work.txt", *flags)
        evidence, spec = self.world.inspect(), cluster.pod(attempt)["spec"]
        (container,) = spec["containers"]
        self.assertEqual(container["resources"]["limits"], {"memory": "1073741824", "cpu": "1"})
        self.assertEqual(set(evidence["limits"]["enforced_by"].values()), {"kubernetes"})
        self.assertEqual((evidence["limits"]["cpus"], evidence["allocation"]["node"]), (1, "guest"))
        self.assertEqual([volume["name"] for volume in spec["volumes"]], ["state"])
        self.assertIs(container["securityContext"]["privileged"], False)

        words = ["exec", f"immure-{attempt}", "--", "immure", "proof", "--json"]
        checks = json.loads(cluster.kubectl(*words, check=False))["checks"]
        others = [check for check in checks if check["result"] != "passed"]
        print(f"the proof in a pod: {len(checks) - len(others)} of {len(checks)} passed")
        # A pod has no systemd, and its own cgroup does that work.
        self.assertEqual([one for one in others if not one["id"].startswith("limits.cgroup_")], [])
        self.assertEqual({check["result"] for check in others}, {"unproved"})
        self.assertGreaterEqual(len(checks) - len(others), 80)

        # A pod that is deleted in good order still hands over all of its work.
        cluster.kubectl("delete", "pod", f"immure-{attempt}", "--wait=false")
        self.world.immure("wait", status=143)
        self.assertIn("+so far", self.world.immure("diff").stdout)

    def test_a_batch_runs_a_real_agent_and_sends_no_key_and_the_checkout_once(self):
        cluster.share_from_node("codex", "/payload/codex")
        volumes = [
            {"name": "codex", "persistentVolumeClaim": {"claimName": "codex", "readOnly": True}},
            {"name": "snapshots", "hostPath": {"path": "/var/cache/immure"}},
        ]
        remote = self.template(
            "agent",
            {"volumes": volumes},
            volumeMounts=[{"name": "codex", "mountPath": "/opt/codex"}],
            env=[{"name": "PATH", "value": "/opt/codex/bin:/usr/local/bin:/usr/bin"}],
        )
        self.world.finish(self.world.spawn("sh", "-c", "echo plain-as-day >notes.txt"))
        tasks = [
            {"name": "agent", "prompt": "Write it down"},
            {"name": "plain", "command": "test -s notes.txt"},
        ]
        with Model("echo $OPENAI_API_KEY >seen.txt") as model:
            words = [
                "batch",
                self.world.tasks(tasks),
                "-j1",
                "--agent",
                "codex",
                "--remote",
                remote,
            ]
            ran = self.world.immure(*words, OPENAI_API_KEY="canary-key", OPENAI_BASE_URL=model.url)
            model.shutdown()
        results = [json.loads(line) for line in ran.stdout.splitlines()]
        self.assertEqual(
            [(one["files_changed"], one["tokens"]) for one in results], [(1, 20), (0, 0)]
        )
        self.assertEqual(model.keys, {"Bearer canary-key"})
        self.assertRegex(self.world.immure("diff", "agent").stdout, r"\n\+(?!canary)\w")
        heard = cluster.heard.read_bytes()
        self.assertEqual([heard.count(text) for text in [b"canary-key", b"plain-as-day"]], [0, 1])

    def test_an_attempt_outlives_restarts_and_a_killed_pod_leaves_its_checkpoint(
        self,
    ):
        script = "echo kept >/tmp/memory; echo so far >work.txt"
        attempt = self.world.detach(f"{REMOTE}?reconnect=10m", script, "--checkpoint-every", "10s")
        for restart in [
            lambda: cluster.on_node("kill $(cat /run/kubelet.pid)"),
            cluster.restart_api,
        ]:
            before = self.world.carriers(attempt)
            restart()
            eventually(
                "kubectl is run again", lambda old=before: self.world.carriers(attempt) != old
            )
            self.assertEqual(self.world.exec(attempt, "cat /tmp/memory"), "kept")

        eventually(
            "a checkpoint is back",
            lambda: self.world.immure("diff", f"{attempt}@1", status=None).stdout,
        )
        # No process of the pod gets to say anything, as when its node dies.
        uid = cluster.pod(attempt)["metadata"]["uid"]
        group = f"/sys/fs/cgroup/kubepods/besteffort/pod{uid}"
        self.assertEqual(cluster.on_node(f"echo 1 | tee {group}/cgroup.freeze"), "1")
        cluster.kubectl("delete", "pod", f"immure-{attempt}", "--force")
        cluster.on_node(f"echo 1 | tee {group}/cgroup.kill; echo 0 | tee {group}/cgroup.freeze")
        self.world.immure("wait", status=125)
        evidence = self.world.inspect()
        self.assertEqual((evidence["state"], evidence["outcome"]["kind"]), ("settled", "lost"))
        self.assertIn("last checkpoint", str(evidence["hints"]))
        self.assertIn("+so far", self.world.immure("diff").stdout)

    def test_running_out_of_memory_is_named_and_the_work_comes_back(self):
        script = "echo so far >work.txt; tail /dev/zero"
        self.world.immure(
            "run", "--remote", REMOTE, "--memory", "128m", "--", "sh", "-c", script, status=137
        )
        self.assertEqual(self.world.inspect()["outcome"]["kind"], "out_of_memory")
        self.assertIn("+so far", self.world.immure("diff").stdout)

    def test_reconcile_clears_the_pods_of_a_killed_caller_and_one_that_nobody_claims_ends(self):
        claimed = self.world.detach(REMOTE, "echo so far >work.txt")
        unclaimed = self.world.detach(f"{REMOTE}?reconnect=1s&keep=1s", "true")
        for attempt in [claimed, unclaimed]:
            os.kill(self.world.inspect(attempt)["supervisor"]["pid"], signal.SIGKILL)
        eventually("it ends", lambda: cluster.pod(unclaimed)["status"]["phase"] == "Succeeded")
        self.assertEqual(cluster.pod(claimed)["status"]["phase"], "Running")
        self.world.immure("reconcile")
        self.assertIn("+so far", self.world.immure("diff", claimed).stdout)
        self.assertEqual(self.world.immure("ps", "--json").stdout, "[]")

    def test_a_waiting_pod_shows_the_clusters_reason_and_a_hopeless_one_is_an_error(self):
        waiting = self.world.spawn(
            "immure", "run", "--remote", REMOTE, "--cpus", "64", "--", "true"
        )
        eventually(
            "ps has the reason", lambda: "Insufficient cpu" in self.world.immure("ps").stdout
        )
        waiting.terminate()
        self.assertIn("Insufficient cpu", self.world.finish(waiting, 143).stderr)
        for remote, says in [
            (
                self.template("absent", image="localhost/none", imagePullPolicy="Never"),
                "ErrImageNeverPull",
            ),
            (self.template("privileged", securityContext={"privileged": True}), "is privileged"),
            ("k8s://default", "immure cluster manifest"),
        ]:
            self.assertIn(
                says, self.world.immure("run", "--remote", remote, "--", "true", status=125).stderr
            )
        self.assertEqual(self.world.immure("ps", "--all", "--json").stdout, "[]")

    def test_doctor_names_the_pod_setting_that_is_in_the_way(self):
        settings = ["seccompProfile", "appArmorProfile", "procMount"]
        values = [{"type": "RuntimeDefault"}, {"type": "RuntimeDefault"}, "Default"]
        remotes = [
            self.template(key, securityContext={key: value})
            for key, value in zip(settings, values, strict=True)
        ]
        doctors = [self.world.spawn("immure", "doctor", "--remote", remote) for remote in remotes]
        for setting, doctor in zip(settings, doctors, strict=True):
            report = self.world.finish(doctor, 1).stdout
            self.assertEqual([named for named in settings if named in report], [setting], report)
        self.assertRegex(self.world.immure("doctor", "--remote", REMOTE).stdout, r"crun +yes")

    def test_the_manifest_allows_a_caller_only_plain_pods(self):
        def create(spec=None, **container):
            spec = {"containers": [{"name": "c", "image": "none", **container}], **(spec or {})}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
            file = cluster.write("pod.json", json.dumps(pod))
            return self.as_caller("create", "--dry-run=server", "--validate=false", "-f", file)

        self.assertIn("service account token", create())
        plain = {"automountServiceAccountToken": False}
        self.assertIn("pod/p created", create(plain))
        self.assertIn("may not be privileged", create(plain, securityContext={"privileged": True}))
        self.assertIn("share no namespace", create({**plain, "hostPID": True}))
        self.assertIn(
            "no path of its node",
            create({**plain, "volumes": [{"name": "v", "hostPath": {"path": "/"}}]}),
        )
        for resource in ["secrets", "networkpolicies"]:
            self.assertIn("Forbidden", self.as_caller("get", resource))
        policy = json.loads(cluster.kubectl("get", "networkpolicy", "deny-all", "-ojson"))
        self.assertEqual(policy["spec"], {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})

    def as_caller(self, *words):
        ran = self.world.finish(self.world.spawn("kubectl", "--namespace=immure", *words), None)
        return ran.stdout + ran.stderr

    def test_the_runner_image_loads_as_it_is(self):
        world = World(cluster)
        ran = world.immure(
            "run", "--rm", "--image", cluster.runner, "--", "/usr/local/bin/immure", "--version"
        )
        self.assertEqual(ran.stdout, world.immure("--version").stdout)

    def test_the_sdk_uses_a_pod(self):
        self.assertEqual(self.world.use_sdk(REMOTE), "guest")


if __name__ == "__main__":
    main(cluster)
