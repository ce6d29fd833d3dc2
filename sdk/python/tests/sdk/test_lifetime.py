import asyncio
import inspect
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import pytest

import immure
from support import assert_killing_leaves_nothing, attempts, cli, descendants, until


def servers():
    return {pid for (pid, _), line in descendants(os.getpid()).items() if line.endswith(" rpc")}


def test_a_plain_sandbox_has_nothing_of_the_directory_and_leaves_nothing(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    with immure.Sandbox(env={"A": "b"}, policy={"env": {"set": {"A": "a", "C": "d"}}}) as box:
        assert box.exec(["sh", "-c", "echo $A$C"]).stdout == "bd\n"
        assert box.exec(["cat", checkout / "README.md"]).code == 1
    assert box.close().evidence["state"] == "settled"
    assert box.id not in attempts()


@pytest.mark.parametrize(("keep", "stays"), [(None, True), ("nothing", False)])
def test_files_in_the_home_stay_unless_nothing_is_to_be_kept(keep, stays):
    with immure.Sandbox(keep=keep) as box:
        box.write("task.py", "print(6 * 7)")
        assert box.exec(["python3", "task.py"]).stdout == "42\n"
    assert (box.id in attempts(), "its home" in (box.close().kept or "")) == (stays, stays)


def test_a_sandbox_is_found_by_its_name_and_its_labels(checkout):
    with immure.Sandbox(checkout=checkout, name="found", labels={"job": "7"}) as box:
        assert [one.id for one in immure.Sandbox.list(labels={"job": "7"})] == [box.id]
        assert [one.name for one in immure.Sandbox.list(labels={"job": None})] == ["found"]
        assert immure.Sandbox.list(labels={"job": "8"}) == []
        with immure.Client() as other:
            assert immure.Sandbox.open("found", client=other).exec(["true"]).code == 0
        assert box.evidence()["state"] == "running"
    with pytest.raises(LookupError):
        immure.Sandbox.open("found")


def test_events_run_from_the_start_to_the_deadline(checkout):
    with immure.Sandbox(checkout=checkout, limits={"timeout": 1}) as box:
        events = list(box.events())
        assert (events[0]["event"], events[-1]["outcome"]["kind"]) == ("starting", "deadline")
        assert list(box.events(follow=False)) == events
        with pytest.raises(immure.Error) as caught:
            box.exec(["true"])
        assert caught.value.kind == "wrong_state"


def test_a_stopped_sandbox_keeps_its_files(box):
    box.write("a", "")
    assert box.stop(grace=0)["state"] == "settled"
    assert [one.path for one in box.diff()] == ["a"]


def test_gc_removes_what_was_kept_without_work(checkout):
    box = immure.Sandbox(checkout=checkout, keep="all")
    assert box.close().kept
    assert box.id in immure.Sandbox.gc(dry_run=True).removed
    assert box.id in attempts()
    assert immure.Sandbox.gc().errors == []
    assert box.id not in attempts()


def test_a_bad_option_is_refused_with_its_cause_and_remedy(checkout):
    with pytest.raises(TypeError, match="imgae"):
        immure.Sandbox(imgae="task.tar")
    with pytest.raises(ValueError) as caught:
        immure.Sandbox(checkout=checkout, limits={"memory": "plenty"})
    assert "plenty" in caught.value.cause
    assert f"remedy: {caught.value.remedy}" in str(caught.value)


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(immure.Error, match="IMMURE_EXECUTABLE"):
        immure.Client(executable=tmp_path / "absent")
    with pytest.raises(ConnectionError, match="cause: ls: cannot access 'rpc'"):
        immure.Client(executable="ls")


async def test_many_sandboxes_share_one_server_and_end_with_their_client(checkout):
    async def start(number):
        box = await immure.AsyncSandbox.create(checkout=checkout, client=client)
        await box.write("/tmp/number", str(number))
        return box

    before = servers()
    with immure.Client() as client:
        boxes = await asyncio.gather(*map(start, range(12)))
        with ThreadPoolExecutor(4) as pool:
            read = pool.map(lambda box: asyncio.run(box.read_text("/tmp/number")), boxes)
            assert list(map(int, read)) == list(range(12))
        assert len(servers() - before) == 1
    assert servers() == before
    assert not {box.id for box in boxes} & attempts()
    with pytest.raises(ConnectionError):
        await boxes[0].exec(["true"])


async def test_a_cancelled_start_leaves_nothing_even_if_its_reply_was_on_the_way(checkout):
    before = attempts()
    task = asyncio.create_task(immure.AsyncSandbox.create(checkout=checkout, labels={"a": "late"}))
    await asyncio.sleep(0)
    # The loop is held up meanwhile, so the task cannot take its reply.
    until(lambda: [it for it in immure.Sandbox.list(labels={"a": "late"}) if it.state == "running"])
    task.cancel()
    await asyncio.to_thread(until, lambda: attempts() == before)
    assert task.cancelled()


def test_the_death_of_the_server_fails_its_calls_and_the_next_sandbox_gets_another(box, checkout):
    process = box.start(["sleep", "600"])
    [server] = servers()
    os.kill(server, signal.SIGKILL)
    with pytest.raises(ConnectionError, match="-9"):
        process.wait()
    with immure.Sandbox(checkout=checkout) as other:
        assert other.exec(["true"]).code == 0


def test_a_forked_child_gets_its_own_server_and_does_not_hold_up_the_parent(checkout):
    script = """if True:
        import immure, os, sys
        box = immure.Sandbox(checkout=sys.argv[1])
        (done, tell), (ended, hold) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(hold)
            try:
                box.exec(["true"])
            except immure.Error as error:
                print(error.kind, immure.Sandbox.open(box.id).exec(["true"]).code, flush=True)
            os.close(tell)
            os.read(ended, 1)
        else:
            os.close(tell)
            os.read(done, 1)
    """
    before = attempts()
    said = subprocess.check_output([sys.executable, "-c", script, checkout], text=True)
    assert (said, attempts()) == ("wrong_state 0\n", before)


@pytest.mark.parametrize("also_server", [False, True])
def test_killing_the_program_leaves_nothing(checkout, also_server):
    script = f"import immure; immure.Sandbox(checkout='{checkout}').exec(['sleep', '4321'])"
    assert_killing_leaves_nothing([sys.executable, "-c", script], also_server=also_server)


@pytest.mark.parametrize(
    "forms", [(immure.Sandbox, immure.AsyncSandbox), (immure.Process, immure.AsyncProcess)]
)
def test_the_two_forms_have_the_same_methods(forms):
    blocking, other = ({name for name in dir(form) if name[0] != "_"} for form in forms)
    assert blocking == other - {"create"}
    for name in blocking - {"id"}:
        one, two = (inspect.signature(getattr(form, name)).parameters for form in forms)
        assert one == two


def test_the_client_and_the_schema_have_the_same_methods_and_fields():
    schema = json.loads(cli("schema", "rpc"))
    source = "".join(path.read_text() for path in Path(immure.__file__).parent.glob("_*.py"))
    called = set(re.findall(r'\b(?:_?call\w*|send|notify|_grants)\(\s*"([\w.]+)"', source))
    assert called == schema["methods"].keys()
    written = schema["$defs"]["written"]["$defs"]
    renamed = {"Grant": "GrantStatus", "Checkpoint": "CheckpointInfo", "Info": "Description"}
    same = "Applied Branched Change Closed Fetched FileInfo Freed Logs Question Undone"
    for ours, theirs in (renamed | {name: name for name in same.split()}).items():
        names = {field.name for field in fields(getattr(immure, ours))}
        assert names - {"ports"} <= written[theirs]["properties"].keys(), ours
