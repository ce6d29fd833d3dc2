import asyncio
import signal
import threading

import pytest

import immure
from support import until


def sleepers(box):
    return box.exec(["sh", "-c", "cat /proc/[0-9]*/comm"]).stdout.split().count("sleep")


def test_exec_takes_input_variables_and_a_directory(box):
    script = 'cat; echo "$A $PWD" >&2; exit 3'
    ran = box.exec(["sh", "-c", script], input=b"\xff\0!", env={"A": "é"}, cwd="/tmp")
    assert (ran.code, ran.outcome, ran.error) == (3, "exited", None)
    assert (ran.stdout_bytes, ran.stdout, ran.stderr) == (b"\xff\0!", "\ufffd\0!", "é /tmp\n")


def test_a_result_tells_a_status_from_a_timeout_a_signal_and_a_refusal(box):
    own = box.exec(["sh", "-c", "exit 124"], timeout="1m")
    assert (own.code, own.timed_out) == (124, False)
    late = box.exec(["sh", "-c", "setsid sleep 600 & sleep 600"], timeout=0.3)
    assert (late.code, late.timed_out, sleepers(box)) == (124, True, 0)
    killed = box.exec(["sh", "-c", "kill -TERM $$"])
    assert (killed.code, killed.outcome, killed.signal) == (143, "signalled", 15)
    missing = box.exec(["no-such-program"])
    assert (missing.code, missing.outcome, missing.error.kind) == (127, "refused", "not_found")


def test_output_over_the_limit_is_cut_and_says_so(box):
    ran = box.exec(["head", "-c", "5000", "/dev/zero"], max_output="1KiB")
    assert (ran.code, len(ran.stdout_bytes), ran.truncated) == (0, 1024, True)
    ran = box.start(["head", "-c", "17M", "/dev/zero"]).wait()
    assert (ran.code, len(ran.stdout_bytes), ran.truncated) == (0, 16 << 20, True)


def test_bad_input_is_refused_and_the_sandbox_goes_on(box):
    for command, how in [("ls -l", {}), ([], {}), (["a\0"], {}), (["ls"], {"timeout": -1})]:
        with pytest.raises(ValueError) as caught:
            box.exec(command, **how)
        assert caught.value.kind == "invalid_input"
        assert caught.value.remedy
    with pytest.raises(immure.Error) as caught:
        box.exec(["cat"], input=bytes(97 << 20))
    assert caught.value.kind == "limit_exceeded"
    assert box.exec(["true"]).code == 0


def test_a_process_streams_both_ways(box):
    with box.start(["sh", "-c", 'read a; echo "<$a>"; cat >&2']) as process:
        process.write("one\n")
        assert process.read() == immure.Chunk("stdout", b"<one>\n")
        process.write(b"two")
        process.close_input()
        assert list(process) == [immure.Chunk("stderr", b"two")]
        assert process.wait().code == 0
        process.kill()


def test_a_terminal_has_a_size_that_can_change(box):
    with box.start(["sh", "-c", "stty size; read _; stty size"], terminal=(10, 50)) as process:
        seen = b""
        while b"\n" not in seen:
            seen += process.read().data
        process.resize(20, 60)
        process.write("\n")
        assert (seen + process.wait().stdout_bytes).split() == [b"10", b"50", b"20", b"60"]


def test_a_signal_reaches_a_process(box):
    process = box.start(["sleep", "600"])
    process.signal(signal.SIGUSR1)
    assert process.wait().signal == signal.SIGUSR1


@pytest.mark.parametrize("end", [lambda it: it[0].kill(), lambda it: it[0].close(), list.clear])
def test_killing_closing_or_dropping_a_process_ends_its_tree_and_spares_others(box, end):
    other = box.start(["sleep", "600"])
    held = [box.start(["sh", "-c", "setsid sleep 600 & sleep 600"])]
    until(lambda: sleepers(box) == 3)
    end(held)
    until(lambda: sleepers(box) == 1)
    other.kill()
    assert other.wait().signal == signal.SIGKILL


def test_what_a_command_leaves_in_the_background_goes_on(box):
    with box.start(["sh", "-c", "sleep 600 >/dev/null 2>&1 &"]) as process:
        assert process.wait().code == 0
    until(lambda: sleepers(box) == 1)


def test_an_interrupt_kills_the_command(box):
    def interrupt():
        until(lambda: sleepers(box) == 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        box.exec(["sleep", "600"])
    until(lambda: sleepers(box) == 0)


async def test_a_cancellation_kills_the_command(box):
    task = asyncio.create_task(box.aio.exec(["sleep", "600"]))
    await asyncio.to_thread(until, lambda: sleepers(box) == 1)
    task.cancel()
    await asyncio.to_thread(until, lambda: sleepers(box) == 0)
    assert task.cancelled()


async def test_a_cancelled_read_loses_no_output(box):
    async with await box.aio.start(["cat"]) as process:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.read(), 0.05)
        await process.write("kept")
        await process.close_input()
        assert [chunk.data async for chunk in process] == [b"kept"]


async def test_commands_run_at_once_and_an_unread_one_holds_up_no_other(box):
    async with await box.aio.start(["yes"]):
        await box.aio.exec(["mkfifo", "/tmp/meet"])
        reader = box.aio.exec(["cat", "/tmp/meet"])
        read, _ = await asyncio.gather(reader, box.aio.exec(["sh", "-c", "echo hi >/tmp/meet"]))
        assert read.stdout == "hi\n"


def test_a_worker_can_be_followed_and_leaves_logs(checkout):
    script = "until [ -e /tmp/go ]; do sleep 0.05; done; echo done; exit 4"
    with immure.Sandbox(checkout=checkout, command=["sh", "-c", script]) as box:
        worker = box.attach()
        box.exec(["touch", "/tmp/go"])
        ran = worker.wait()
        assert (ran.code, ran.stdout) == (4, "done\n")
        assert box.wait()["outcome"]["code"] == 4
        assert box.logs() == immure.Logs(b"done\n", b"", False)
