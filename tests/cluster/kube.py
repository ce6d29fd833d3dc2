"""A Kubernetes whose control plane runs on this host, and whose one node is the project's guest."""

import hashlib
import io
import json
import os
import shutil
import socket
import tarfile
from pathlib import Path

from world import HERE, Site, eventually

NODE = "10.0.2.15"
# How the guest reaches this host's loopback.
HOST_FROM_NODE = "10.0.2.2"
GROUPS = {"admin": "system:masters", "caller": "callers", "system:node:guest": "system:nodes"}
NODE_PROGRAMS = {
    "conda/bin": "kubelet runc",
    "usr/bin": "containerd containerd-shim-runc-v2 ctr",
    "usr/lib/cni": "ptp host-local loopback",
}
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off norandmaps net.ifnames=0 "
    'init=/bin/sh -- -c "mount /dev/vdb /payload; exec /payload/inside"'
)
TAP = """#!/bin/sh
mkfifo {0}/$$; exec 3<&0; tee -a {0}/heard <&3 >{0}/$$ 2>&- &
exec <{0}/$$ 3<&-; rm {0}/$$; exec {0}/kubectl "$@"
"""


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def image(name, settings, files):
    layer = archive(files)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    manifest = [{"Config": "config", "RepoTags": [name], "Layers": ["layer"]}]
    parts = {"manifest.json": json.dumps(manifest).encode(), "config": json.dumps(config).encode()}
    return archive({**parts, "layer": layer})


def pause_image():
    busybox = {"busybox": Path(shutil.which("busybox")).read_bytes()}
    return image("localhost/pause:1", {"Entrypoint": ["/busybox", "sleep", "100000"]}, busybox)


def hollow_image(path):
    """The image at `path` with a marker in place of its files, which the node then moves in.

    Under emulation, containerd takes five minutes to hash and unpack the real layer.
    """
    with tarfile.open(path) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        settings = json.load(tar.extractfile(manifest["Config"]))["config"]
    return image(manifest["RepoTags"][0], settings, {"hollow": b""})


class Kubernetes(Site):
    def __init__(self):
        super().__init__("kubernetes")
        self.tools = Path(os.environ["IMMURE_TEST_KUBERNETES"])
        self.bin = self.tools / "conda/bin"
        self.runner = Path(os.environ["IMMURE_TEST_RUNNER"]).resolve()
        # The caller's kubectl keeps every byte that it is given for the cluster.
        self.heard = self.write("tap/heard", "", 0o666)
        self.heard.parent.chmod(0o1777)
        shutil.copy(self.bin / "kubectl", self.dir / "tap")
        self.write("bin/kubectl", TAP.format(self.heard.parent), 0o755)

    def kubeconfig(self, user, host="127.0.0.1"):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": f"https://{host}:6443", "insecure-skip-tls-verify": True},
                }
            ],
            "users": [{"name": "test", "user": {"token": f"dummy-{user}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        return str(self.write(f"{user}.kubeconfig", json.dumps(config)))

    def boot(self):
        key, certificate = self.dir / "tls.key", self.dir / "tls.crt"
        request = (
            "openssl req -x509 -nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        )
        self.call(*request.split(), "-keyout", key, "-out", certificate)
        self.boot_node([key, certificate])
        tokens = self.write(
            "tokens",
            "".join(f"dummy-{user},{user},{user},{group}\n" for user, group in GROUPS.items()),
        )
        self.admin, self.env["KUBECONFIG"] = self.kubeconfig("admin"), self.kubeconfig("caller")
        self.start("etcd", self.bin / "etcd", "--data-dir=etcd")
        self.start(
            "apiserver",
            self.bin / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=Node,RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            # Only so can the tests show that it is the manifest that refuses a privileged pod.
            "--allow-privileged",
            f"--token-auth-file={tokens}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
        )
        self.await_api()
        for part in ["scheduler", "controller-manager"]:
            self.start(
                part,
                self.bin / f"kube-{part}",
                f"--kubeconfig={self.admin}",
                "--leader-elect=false",
                "--secure-port=0",
            )
        manifest = self.call("immure", "cluster", "manifest", "--user", "caller")
        self.kubectl("apply", "--filename=-", stdin=manifest)
        ready = '{.items[*].status.conditions[?(@.type=="Ready")].status}'
        state = f"jsonpath={ready}{{.items[*].spec.taints}}"
        eventually(
            "the node is ready", lambda: self.kubectl("get", "nodes", "-o", state) == "True", 900
        )

    def await_api(self):
        eventually(
            "the API server is ready",
            lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok",
        )

    def restart_api(self):
        self.restart("apiserver")
        self.await_api()

    def share_from_node(self, name, path):
        """Makes a volume claim of that name for a directory of the node."""
        size, both = {"storage": "1Gi"}, {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
        for kind, spec in [
            ("PersistentVolume", {"capacity": size, "hostPath": {"path": path}}),
            ("PersistentVolumeClaim", {"resources": {"requests": size}, "volumeName": name}),
        ]:
            made = {
                "apiVersion": "v1",
                "kind": kind,
                "metadata": {"name": name},
                "spec": both | spec,
            }
            self.kubectl("apply", "--filename=-", stdin=json.dumps(made))

    def boot_node(self, tls):
        payload, guest = self.dir / "payload", Path(os.environ["IMMURE_TEST_GUEST"])
        (payload / "bin").mkdir(parents=True)
        for directory, programs in NODE_PROGRAMS.items():
            for program in programs.split():
                shutil.copy(self.tools / directory / program, payload / "bin")
        shutil.copy(shutil.which("busybox"), payload / "bin")
        for file in tls:
            shutil.copy(file, payload)
        shutil.copy(HERE / "node", payload / "inside")
        shutil.copy(self.kubeconfig("system:node:guest", HOST_FROM_NODE), payload / "kubeconfig")
        (payload / "runner.tar").write_bytes(hollow_image(self.runner))
        (payload / "pause.tar").write_bytes(pause_image())
        (codex,) = (HERE / "../../target/agents/codex").glob("**/vendor/x86_64-unknown-linux-musl")
        shutil.copytree(codex, payload / "codex")
        # fakeroot keeps the owners of the layer without real root.
        pack = 'cd "$0"; mkdir runner; tar -xOf "$1" layer.tar | tar -xf - -C runner; '
        pack += "mkfs.ext4 -qd . ../payload.img 2G"
        self.call("fakeroot", "sh", "-ec", pack, payload, self.runner)
        shutil.rmtree(payload)
        forwards = ",".join(f"hostfwd=tcp:{NODE}:{port}-:{port}" for port in [10250, 2222])
        self.start(
            "node",
            *["qemu-system-x86_64", "-accel", "tcg,thread=single", "-smp", "1", "-m", "4G"],
            *["-nodefaults", "-display", "none", "-no-reboot"],
            *["-kernel", guest / "vmlinuz", "-initrd", guest / "initrd.img"],
            *["-append", KERNEL_ARGUMENTS],
            *["-drive", f"file={guest}/root.img,format=raw,if=virtio,snapshot=on"],
            *["-drive", "file=payload.img,format=raw,if=virtio,snapshot=on"],
            *["-nic", f"user,model=virtio-net-pci,ipv6=off,{forwards}"],
            *["-serial", "file:console.log"],
        )

    def kubectl(self, *words, **options):
        """kubectl as the administrator."""
        return self.call(
            self.bin / "kubectl",
            f"--kubeconfig={self.admin}",
            "--namespace=immure",
            *words,
            **options,
        )

    def pod(self, attempt):
        return json.loads(
            self.kubectl("get", "pod", f"immure-{attempt}", "--ignore-not-found", "-ojson")
            or "null"
        )

    def on_node(self, script):
        with socket.create_connection((NODE, 2222), timeout=300) as shell:
            shell.sendall(f"{script}\nexit\n".encode())
            return shell.makefile().read().strip()
