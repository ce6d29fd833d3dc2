"""What the tests share."""

import functools
import http.server
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

from immure._client import find_executable

PATIENCE = 120
IDENTITY = ["-c", "user.name=Test User", "-c", "user.email=user@example.com"]


class Server(http.server.ThreadingHTTPServer):
    """Serves a directory on loopback, and lists the paths that were asked for."""

    def __init__(self, directory):
        self.requests = requests = []

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=directory))
        self.port = self.server_port
        self.rule = f"docs.test:{self.port}"
        self.url = f"http://{self.rule}/"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


RESOLVE = {"relay": {"resolve": {"docs.test": "127.0.0.1"}}}


def fetch(url):
    """A command that prints the page at `url`."""
    script = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
    return ["python3", "-c", script, url]


def git(directory, *words):
    return subprocess.check_output(["git", "-C", directory, *IDENTITY, *words], text=True).strip()


def cli(*words):
    return subprocess.check_output([find_executable(), *words], text=True)


def attempts(*selection):
    """The ids of all attempts on disk."""
    return {one["id"] for one in json.loads(cli("ps", "--all", "--json", *selection))}


def builds():
    """The ids of the builds, whose logs and receipts stay until `gc`."""
    return attempts("--label", "immure.job=build")


def until(condition):
    """Waits for `condition()` to be true, and gives its value."""
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


def processes():
    """The parent and the command line of each live process, by its pid and its start time."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            stat = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
            line = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
        except (FileNotFoundError, ProcessLookupError):
            continue
        if stat[0] != "Z":
            found[int(pid), stat[19]] = int(stat[1]), line.strip()
    return found


def descendants(pid):
    """The command line of each process below `pid`, keyed as in `processes`."""
    table, found, parents = processes(), {}, {pid}
    while parents:
        children = {key: line for key, (parent, line) in table.items() if parent in parents}
        found |= children
        parents = {child for child, _ in children}
    return found


def assert_killing_leaves_nothing(command, *, also_server):
    """Starts a program whose sandbox runs `sleep 4321`, and kills it then."""
    before = attempts()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as program:
        try:
            until(
                lambda: (
                    program.poll() is not None or "sleep 4321" in descendants(program.pid).values()
                )
            )
            assert program.poll() is None
            started = descendants(program.pid)
            assert attempts() - before
            if also_server:
                [server] = [
                    pid for (pid, _), line in started.items() if line.endswith("immure rpc")
                ]
                # Stopped first, so that neither of the two sees the other go.
                program.send_signal(signal.SIGSTOP)
                os.kill(server, signal.SIGKILL)
        finally:
            program.kill()
    until(lambda: not started.keys() & processes().keys())
    if not also_server:
        assert attempts() - before <= builds()
    cli("gc")
    assert attempts() - before == set()
