"""The Python SDK beside its peers, in one run. `sdk/python/check bench IMMURE` starts it."""

import argparse
import asyncio
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import immure

MIB = 1 << 20
# Memory counts as flat if it grows by less than this, whatever the size of the file.
FLAT = 32 * MIB
# podman needs its rootless namespace, and crun refuses a hybrid cgroup tree. So podman is timed
# from inside a namespace that hides the tree, and is not charged for entering it.
ENTER = 'for at in /sys/fs/cgroup /run run; do mount -t tmpfs none $at; done && exec "$@"'
STOPWATCH = """
import subprocess, sys, time
def podman(*words):
    subprocess.run([sys.argv[1], *words], check=True, stdout=subprocess.DEVNULL)
podman("load", "--quiet", "--input", sys.argv[2])
for _ in sys.stdin:
    began = time.perf_counter()
    podman("run", "--detach", "--name=one", "--network=none", "--cgroups=disabled",
           "--pull=never", "localhost/debian:test", "sleep", "infinity")
    podman("rm", "--force", "--time=0", "one")
    print(time.perf_counter() - began, flush=True)
"""

Row = list[str]


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return measure


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"


def compare(
    rounds: int,
    ours: tuple[str, Callable[[], float]],
    peer: tuple[str, Callable[[], float]],
    most: float | None,
) -> Row:
    """Measures the two in turns, after a round that warms both up."""
    pairs = [(ours[1](), peer[1]()) for _ in range(rounds + 1)][1:]
    ratios = sorted(one / other for one, other in pairs)
    ratio = statistics.median(ratios)
    # The ranks between which the true median lies, whatever the distribution.
    margin = int(max(0, rounds / 2 - 0.98 * rounds**0.5))
    spread = f"{ratio:.2f} ({ratios[margin]:.2f} to {ratios[-1 - margin]:.2f})"
    one, other = (show(statistics.median(samples)) for samples in zip(*pairs, strict=True))
    target = ["", ""] if most is None else [f"at most {most}", verdict(ratio <= most)]
    return [ours[0], one, peer[0], other, spread, *target]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def tool(name: str) -> str:
    pinned = Path(os.environ["IMMURE_TOOLROOT"], name, "bin", name)
    return str(pinned) if pinned.exists() else shutil.which(name) or sys.exit(f"no {name}")


@contextmanager
def bubblewrap(writable: str) -> Iterator[list[str]]:
    """Starts a live bubblewrap sandbox, and gives the words that enter it."""
    words = [
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--bind",
        writable,
        writable,
    ]
    with (
        tempfile.TemporaryFile() as info,
        subprocess.Popen(
            [tool("bwrap"), *words, "--info-fd", str(info.fileno()), "sh", "-c", "echo; cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[info.fileno()],
        ) as live,
    ):
        assert live.stdout and live.stdout.readline()
        pid = json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"]
        yield [
            tool("nsenter"),
            f"-t{pid}",
            "-U",
            "-m",
            "-p",
            "-n",
            "-i",
            "-u",
            "--preserve-credentials",
        ]


@contextmanager
def podman(own: Path, image: str) -> Iterator[Callable[[], float]]:
    """Gives what starts and removes a container with plain podman, and tells how long that took."""
    (own / "run").mkdir()
    (own / "netavark").symlink_to("/bin/false")
    (own / ".config/containers").mkdir(parents=True)
    (own / ".config/containers/policy.json").write_text(
        '{"default":[{"type":"insecureAcceptAnything"}]}'
    )
    (own / "containers.conf").write_text(
        f"[containers]\nkeyring = false\ndefault_sysctls = []\n"
        f"[network]\nnetwork_config_dir = '{own}'\n"
        f"[engine]\nconmon_path = ['{tool('conmon')}']\nhelper_binaries_dir = ['{own}']\n"
        f"runtime = 'crun'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n"
        f"lock_type = 'file'\ntmp_dir = '{own}/run'\n"
        f"[engine.runtimes]\ncrun = ['{tool('crun')}']\n"
    )
    (own / "storage.conf").write_text(
        f"[storage]\ndriver = 'overlay'\ngraphroot = '{own}/store'\nrunroot = '/run/store'\n"
        f"[storage.options.overlay]\nignore_chown_errors = 'true'\n"
    )
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(own),
        "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        "XDG_RUNTIME_DIR": f"{own}/run",
        "CONTAINERS_CONF": f"{own}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{own}/storage.conf",
        "_CONTAINERS_USERNS_CONFIGURED": "done",
        "_CONTAINERS_ROOTLESS_UID": str(os.getuid()),
        "_CONTAINERS_ROOTLESS_GID": str(os.getgid()),
    }
    stopwatch = [sys.executable, "-c", STOPWATCH, tool("podman"), image]
    command = ["unshare", "-Urm", "sh", "-c", ENTER, "sh", *stopwatch]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=own, env=env, stdin=pipe, stdout=pipe, bufsize=0) as peer:

        def measure() -> float:
            assert peer.stdin and peer.stdout
            peer.stdin.write(b"\n")
            return float(peer.stdout.readline())

        yield measure


def server_memory(field: str) -> int:
    """Reads a size from the status of the one `immure rpc` that this process has."""
    for children in Path("/proc/self/task").glob("*/children"):
        for pid in children.read_text().split():
            if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\0rpc\0"):
                return memory(pid, field)
    raise LookupError("no server runs")


def memory(pid: str, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def exec_rows(client: immure.Client, own: Path, image: str, is_quick: bool) -> Iterator[Row]:
    def ours() -> None:
        assert box.exec(["/bin/true"]).code == 0

    with immure.Sandbox(client=client) as box, bubblewrap(str(own)) as enter:
        peer = timed(lambda: subprocess.run([*enter, "/bin/true"], check=True, capture_output=True))
        rounds = 10 if is_quick else 500
        yield compare(
            rounds, ("`exec` from Python", timed(ours)), ("`nsenter` into bubblewrap", peer), 1
        )


def create_rows(client: immure.Client, own: Path, image: str, is_quick: bool) -> Iterator[Row]:
    def ours() -> None:
        box = immure.Sandbox(client=client, image=image, user="root", writable_root=True)
        assert box.close(keep="nothing").kept is None

    with podman(own, image) as peer:
        work = "creating and destroying an image's sandbox"
        yield compare(
            3 if is_quick else 40, (work, timed(ours)), ("`podman run -d`, `rm -f`", peer), 0.2
        )


def file_rows(client: immure.Client, own: Path, image: str, is_quick: bool) -> Iterator[Row]:
    size, source, back = 20 if is_quick else 500, own / "source", own / "back"
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(size))

    def ours() -> None:
        with source.open("rb") as given, back.open("wb") as taken:
            box.write("large", given)
            taken.writelines(box.read_stream("large"))

    def peer() -> None:
        with source.open("rb") as given, (own / "peer").open("wb") as taken:
            subprocess.run(
                [*enter, "sh", "-c", 'cat >"$0"', own / "large"], stdin=given, check=True
            )
            subprocess.run([*enter, "cat", own / "large"], stdout=taken, check=True)

    with immure.Sandbox(client=client, keep="nothing") as box, bubblewrap(str(own)) as enter:
        Path("/proc/self/clear_refs").write_text("5")
        before = memory("self", "VmRSS") + server_memory("VmRSS")
        work = f"a file of {size} MiB in and out"
        yield compare(3, (work, timed(ours)), ("`cat` through `nsenter`", timed(peer)), None)
        growth = memory("self", "VmHWM") + server_memory("VmHWM") - before
    with source.open("rb") as given, back.open("rb") as taken:
        assert len({hashlib.file_digest(one, "sha256").digest() for one in (given, taken)}) == 1
    work, target = "the growth of Python and the server meanwhile", f"under {FLAT // MIB} MiB"
    yield [work, f"{growth / MIB:.1f} MiB", "", "", "", target, verdict(growth < FLAT)]


def crowd_rows(client: immure.Client, own: Path, image: str, is_quick: bool) -> Iterator[Row]:
    count = 10 if is_quick else 200

    async def start(number: int) -> immure.AsyncSandbox:
        box = await immure.AsyncSandbox.create(
            client=client, image=image, user="root", writable_root=True, keep="nothing"
        )
        await box.write("/etc/number", str(number))
        return box

    async def crowd() -> list[Row]:
        await (await start(0)).close()
        began = time.perf_counter()
        boxes = await asyncio.gather(*map(start, range(count)))
        results = await asyncio.gather(*(box.exec(["cat", "/etc/number"]) for box in boxes))
        started, held = time.perf_counter(), server_memory("VmRSS")
        await asyncio.gather(*(box.close() for box in boxes))
        closed = time.perf_counter()
        is_met = [one.stdout for one in results] == list(map(str, range(count)))
        work = f"{count} sandboxes behind one `immure rpc`: start, write, `exec`"
        return [
            [work, show(started - began), "", "", "", "all answer", verdict(is_met)],
            ["closing them", show(closed - started), *[""] * 5],
            ["the server's memory with them", f"{held / MIB:.1f} MiB", *[""] * 5],
        ]

    yield from asyncio.run(crowd())


def main() -> None:
    kinds = {"exec": exec_rows, "create": create_rows, "file": file_rows, "crowd": crowd_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(kinds)} [default: all]")
    parser.add_argument("--quick", action="store_true", help="shows only that each row works")
    parser.add_argument("--image", required=True, help="an archive of localhost/debian:test")
    options = parser.parse_args()
    print("| work | immure | against | that takes | ratio (95%) | target | verdict |")
    print("|---" * 7 + "|")
    for rows in [kinds[name] for name in options.rows or kinds]:
        with tempfile.TemporaryDirectory() as own, immure.Client() as client:
            for row in rows(client, Path(own), options.image, options.quick):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
