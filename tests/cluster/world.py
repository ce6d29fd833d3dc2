"""A user with a throwaway home and a checkout, and the servers that a suite starts for them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).parent
NOBODY = 65534


def eventually(what, holds, seconds=300):
    """Waits for `holds` to return something true, and returns that."""
    end = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < end, f"never happened: {what}"
        time.sleep(0.2)
    return found


class Site:
    """The directory and the servers of one suite. They last for a `with` block."""

    def __init__(self, name):
        self.dir = Path(tempfile.mkdtemp(prefix=f"immure-{name}-", dir="/var/tmp"))
        self.dir.chmod(0o755)
        self.servers = {}
        self.env = {
            "PATH": f"{self.dir}/bin:/usr/bin:/bin:/usr/sbin",
            "HOME": str(self.dir),
            "LANG": "C.UTF-8",
        }
        (self.dir / "bin").mkdir()
        shutil.copy(os.environ["IMMURE"], self.dir / "bin/immure")

    def __enter__(self):
        began = time.monotonic()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self.boot()
        except BaseException:
            self.close(has_failed=True)
            raise
        print(f"{type(self).__name__} was up after {time.monotonic() - began:.0f} s", flush=True)
        return self

    def __exit__(self, failure, *_):
        self.close(has_failed=failure is not None)

    def write(self, name, text, mode=0o644):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def call(self, *words, check=True, stdin=None):
        ran = subprocess.run(
            words,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert ran.returncode == 0 or not check, f"{words}: {ran.stdout}{ran.stderr}"
        return ran.stdout.strip()

    def start(self, name, *words):
        with open(self.dir / f"{name}.log", "ab") as log:
            self.servers[name] = subprocess.Popen(
                words, env=self.env, cwd=self.dir, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, name, how=signal.SIGKILL):
        server = self.servers.pop(name)
        server.send_signal(how)
        server.wait()

    def restart(self, name, how=signal.SIGKILL):
        words = self.servers[name].args
        self.stop(name, how)
        self.start(name, *words)

    def close(self, has_failed):
        for name in reversed(list(self.servers)):
            self.stop(name)
        for log in sorted(self.dir.glob("*.log")) if has_failed else []:
            lines = log.read_text(errors="replace").splitlines()[-8:]
            print(
                f"--- the end of {log.name}",
                *(line[:300] for line in lines),
                sep="\n",
                file=sys.stderr,
            )
        subprocess.run(["chmod", "-R", "u+rwX", self.dir], check=False)
        shutil.rmtree(self.dir)


class World:
    """One user's home, checkout and state. `uid` is for a user other than the tests' own."""

    def __init__(self, site, uid=None):
        self.home = Path(tempfile.mkdtemp(prefix="home-", dir=site.dir))
        self.checkout = self.home / "project"
        self.checkout.mkdir()
        self.env = {
            **site.env,
            "HOME": str(self.home),
            "IMMURE_TOOLROOT": os.environ["IMMURE_TOOLROOT"],
        }
        self.user = {} if uid is None else {"user": uid, "group": uid, "extra_groups": []}
        for path in [self.home, self.checkout] if uid else []:
            os.chown(path, uid, uid)
        commit = "git -c user.name=Test -c user.email=user@example.com commit -qm Start"
        self.finish(
            self.spawn("sh", "-c", f"echo A project. >README.md; git init -q; git add .; {commit}")
        )

    @classmethod
    def of_ordinary_user(cls, site):
        return cls(site, NOBODY if os.getuid() == 0 else None)

    def spawn(self, *words, **variables):
        return subprocess.Popen(
            [str(word) for word in words],
            cwd=self.checkout,
            env={**self.env, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **self.user,
        )

    @staticmethod
    def finish(process, status=0):
        """Waits for a process, and asserts its status unless that is None."""
        try:
            out, err = process.communicate(timeout=900)
        finally:
            process.kill()
        assert status in (None, process.returncode), (
            f"{process.args} exited {process.returncode}:\n{out}\n{err}"
        )
        return subprocess.CompletedProcess(process.args, process.returncode, out.strip(), err)

    def immure(self, *words, status=0, **variables):
        return self.finish(self.spawn("immure", *words, **variables), status)

    def inspect(self, attempt="last"):
        return json.loads(self.immure("inspect", attempt, "--json").stdout)

    def detach(self, remote, script, *flags):
        """Starts a worker that runs `script` and idles. Returns its id once the script has run."""
        script = f"{script}\necho ready; sleep 3000"
        attempt = self.immure(
            "run", "--detach", "--remote", remote, *flags, "--", "sh", "-c", script
        ).stdout
        eventually("the worker is ready", lambda: "ready" in self.immure("logs", attempt).stdout)
        return attempt

    def exec(self, attempt, script, status=0):
        return self.immure("exec", attempt, "--", "sh", "-c", script, status=status).stdout

    def carriers(self, attempt):
        """The pid of each kubectl or srun that was started for its link."""
        recorded = self.home / f".local/state/immure/attempts/{attempt}/processes.jsonl"
        return [json.loads(line)["pid"] for line in recorded.read_text().splitlines()]

    def use_sdk(self, remote):
        """Runs `sdk_user.py`, from a copy that this user can read. Returns the sandbox's node."""
        shutil.copytree(HERE / "../../sdk/python/src", self.home / "sdk")
        script = shutil.copy(HERE / "sdk_user.py", self.home / "sdk")
        return self.finish(self.spawn("python3", script, remote)).stdout

    def tasks(self, tasks):
        path = self.home / "tasks.jsonl"
        path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
        return path


class Timed(unittest.TextTestResult):
    """Prints each test on one line, so that two suites can share a terminal."""

    has_failed = False

    def startTest(self, test):
        super().startTest(test)
        self.began = time.monotonic()

    def stopTest(self, test):
        took, name = time.monotonic() - self.began, test.id().rpartition(".")[2]
        faults = [*self.failures, *self.errors]
        print(
            f"{'FAILED' if faults else 'ok'} {took:4.0f} s {name}",
            *(why for _, why in faults),
            flush=True,
        )
        self.has_failed |= bool(faults)
        self.failures, self.errors = [], []

    def wasSuccessful(self):
        return self.testsRun > 0 and not self.has_failed


def main(site):
    """Starts `site`, runs the tests of the main module, and exits with their verdict."""
    with site:
        runner = unittest.TextTestRunner(resultclass=Timed, verbosity=0)
        if not unittest.main(testRunner=runner, exit=False).result.wasSuccessful():
            sys.exit(1)
