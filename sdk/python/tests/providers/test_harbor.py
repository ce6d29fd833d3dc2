import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

import immure
from immure.harbor import Environment
from support import assert_killing_leaves_nothing, attempts, builds, fetch

IMAGE = "localhost/debian:test"
OFFLINE = NetworkPolicy(network_mode="no-network")


def write_task(directory, *, dockerfile, solution, test):
    verdict = f"if {test}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
    for name, text in {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\n',
        "instruction.md": "Set the port.\n",
        "environment/Dockerfile": f"FROM {IMAGE}\n{dockerfile}\n",
        "solution/solve.sh": f"#!/bin/bash\nset -e\n{solution}\n",
        "tests/test.sh": f"#!/bin/bash\n{verdict}\n",
    }.items():
        (directory / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "task" / name).write_text(text)


def harbor(directory, agent):
    program = Path(sys.executable).with_name("harbor")
    where = ["-p", directory / "task", "-o", directory / "jobs", "--job-name", agent]
    return [program, "run", *where, "-a", agent, "-e", "immure.harbor:Environment", "--quiet"]


def reward(directory, agent):
    subprocess.run(harbor(directory, agent), check=True, stdin=subprocess.DEVNULL)
    [path] = (directory / "jobs" / agent).glob("*/result.json")
    trial = json.loads(path.read_text())
    assert trial["exception_info"] is None
    return trial["verifier_result"]["rewards"]["reward"]


@pytest.mark.also_as_root
def test_the_oracle_scores_one_and_an_idle_agent_nothing(tmp_path, mirror, monkeypatch):
    monkeypatch.setenv("IMMURE_BUILD_ALLOW", mirror.rule)
    write_task(
        tmp_path,
        dockerfile=f"RUN echo 'deb [trusted=yes] {mirror.url} stable main' >/etc/apt/sources.list"
        " && apt-get update && apt-get install -y redis-server"
        " && echo 'save \"\"' >>/etc/redis/redis.conf\nWORKDIR /app",
        solution="sed -i 's/^port .*/port 7000/' /etc/redis/redis.conf\n"
        "redis-server /etc/redis/redis.conf\n"
        "until redis-cli -p 7000 set from $PWD; do sleep 0.1; done",
        test='[ "$(redis-cli -p 7000 get from)" = /app ]',
    )
    before = attempts()
    assert reward(tmp_path, "oracle") == 1.0
    assert any(path.endswith(".deb") for path in mirror.requests)
    mirror.requests.clear()
    assert reward(tmp_path, "nop") == 0
    assert mirror.requests == []
    [left] = attempts() - before
    assert left in builds()


@pytest.mark.parametrize("also_server", [False, True])
def test_killing_a_job_leaves_nothing(tmp_path, also_server):
    write_task(tmp_path, dockerfile="", solution="touch /etc/a ~/a; sleep 4321", test="true")
    assert_killing_leaves_nothing(harbor(tmp_path, "oracle"), also_server=also_server)


def make(tmp_path, config=None, **options):
    (tmp_path / "environment").mkdir(exist_ok=True)
    config = EnvironmentConfig(docker_image=IMAGE, **config or {})
    paths = TrialPaths(tmp_path / "trial")
    options = {"network_policy": OFFLINE, **options}
    return Environment(tmp_path / "environment", "task", "trial", paths, config, **options)


@pytest.fixture
async def environment(tmp_path, settings):
    environment = make(tmp_path, {"workdir": "/new", "env": {"A": "task"}})
    await environment.start(force_build=False)
    yield environment
    await environment.stop(delete=True)


async def test_each_phase_reaches_only_its_own_hosts(environment, site):
    async def reached(*hosts):
        listed = NetworkPolicy(network_mode="allowlist", allowed_hosts=hosts) if hosts else OFFLINE
        await environment.set_network_policy(listed)
        return [
            host
            for host in ["docs.test", "other.test", "localhost", "127.0.0.1"]
            if (await environment.exec(shlex.join(fetch(f"http://{host}:{site.port}/")))).stdout
        ]

    assert await reached() == []
    assert await reached("docs.test") == ["docs.test"]
    assert await reached("other.test", "localhost", "127.0.0.1") == ["other.test"]
    assert await reached("docs.test") == ["docs.test"]
    assert await reached() == []


async def test_a_command_has_the_tasks_settings_and_streams_its_output(environment):
    heard = []

    async def listen(text, stream):
        heard.append((stream, text))

    with environment.scoped_output_callback(listen), environment.with_default_user(1500):
        ran = await environment.exec("cat; echo $(id -un) $PWD $A $B; exit 3", env={"B": "own"})
    assert (ran.return_code, ran.stdout) == (3, "dev /new task own\n")
    assert heard == [("stdout", ran.stdout)]
    with pytest.raises(RuntimeError, match="timed out"):
        await environment.exec("sleep 600", timeout_sec=1)


async def test_directories_are_merged_both_ways_without_links_that_lead_away(environment, tmp_path):
    given, taken = tmp_path / "given", tmp_path / "taken"
    (given / "empty").mkdir(parents=True)
    (given / "run").write_text("#!/bin/sh\necho ran >made; ln -s /etc/passwd away\n")
    (given / "run").chmod(0o755)
    await environment.upload_file(given / "run", "/new/earlier")
    await environment.upload_dir(given, "/new")
    assert (await environment.exec("./run")).return_code == 0
    await environment.download_file("/new/made", taken / "single")
    await environment.download_dir("/new", taken)
    with pytest.raises(FileNotFoundError):
        await environment.download_file("/new/absent", taken / "absent")
    assert {one.name for one in taken.iterdir()} == {"earlier", "empty", "made", "run", "single"}
    assert (taken / "single").read_text() == (taken / "made").read_text() == "ran\n"


async def test_a_limit_that_cannot_be_enforced_is_refused_unless_it_is_waived(
    tmp_path, settings, monkeypatch
):
    settings.write_text('[limits]\nmode = "rlimit"\n')
    environment = make(tmp_path, {"cpus": 1})
    with pytest.raises(immure.Error, match="IMMURE_TASK_LIMITS"):
        await environment.start(force_build=False)
    monkeypatch.setenv("IMMURE_TASK_LIMITS", "ignore")
    await environment.start(force_build=False)
    await environment.stop(delete=True)


def test_what_cannot_be_honoured_is_refused_before_the_start(tmp_path):
    ranges = NetworkPolicy(network_mode="allowlist", allowed_hosts=["192.0.2.0/24"])
    with pytest.raises(ValueError, match="CIDR"):
        make(tmp_path, network_policy=ranges)
    with pytest.raises(immure.Error, match="cannot mount"):
        make(tmp_path, mounts=[{"type": "bind", "source": str(tmp_path), "target": "/a"}])
    (tmp_path / "environment/docker-compose.yaml").touch()
    with pytest.raises(immure.Error, match="docker-compose"):
        make(tmp_path)
