import asyncio
import errno
import hashlib
import io
import os
import pickle
import tracemalloc
from pathlib import Path

import pytest

import immure
from support import until

DATA = os.urandom((1 << 20) + 7)


@pytest.mark.parametrize(
    "source",
    [bytes, bytearray, io.BytesIO, lambda data: iter([data[:1], b"", data[1:]])],
    ids=["bytes", "bytearray", "file", "iterator"],
)
def test_any_source_is_written_and_read_back(box, source):
    box.write("new/dir/file", source(DATA))
    assert box.read(Path("new/dir/file")) == DATA


async def test_an_async_source_needs_the_async_form(box):
    await box.aio.write("one", DATA)
    await box.aio.write("two", box.aio.read_stream("one"))
    assert await box.aio.read("two") == DATA

    async def slow():
        await asyncio.sleep(0)
        yield b""

    with pytest.raises(ValueError, match="AsyncSandbox"):
        box.write("three", slow())


def test_files_can_be_appended_described_moved_and_removed(box):
    box.write("d/a", "é\r\n", mode=0o750)
    box.write("d/a", "", append=True)
    box.write("d/a", "!", append=True)
    box.mkdir("d/e/f")
    box.rename("d/a", "d/b")
    box.exec(["ln", "-s", "b", "d/link"])
    assert box.read_text("d/link") == "é\r\n!"
    listed = [(one.name, one.kind, one.target) for one in box.list_dir("d")]
    assert listed == [("b", "file", None), ("e", "directory", None), ("link", "symlink", "b")]
    found = box.stat("d/link", follow=True)
    assert (found.mode, found.size) == (0o750, 5)
    box.remove("d", recursive=True)
    assert "d" not in [one.name for one in box.list_dir()]


def test_errors_are_those_of_the_language_with_the_real_errno(box, tmp_path):
    (tmp_path / "outside").write_text("secret")
    box.write("full/locked", "", mode=0)
    for built_in, number, attempt in [
        (FileNotFoundError, errno.ENOENT, lambda: box.read(tmp_path / "outside")),
        (IsADirectoryError, errno.EISDIR, lambda: box.write("full", DATA)),
        (PermissionError, errno.EACCES, lambda: box.read("full/locked")),
        (OSError, errno.EROFS, lambda: box.write("/usr/new", "")),
        (OSError, errno.ENOTEMPTY, lambda: box.remove("full")),
        (OSError, errno.EFBIG, lambda: box.read("/dev/zero", max_size=1 << 20)),
    ]:
        with pytest.raises(built_in) as caught:
            attempt()
        assert isinstance(caught.value, immure.Error)
        assert caught.value.errno == number
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy), copy.errno) == (caught.type, str(caught.value), number)


def test_the_text_of_an_error_has_no_control_character(box):
    with pytest.raises(OSError) as caught:
        box.exec(["ln", "-s", "/dev/zero", "\x1b[2J"])
        box.read("\x1b[2J", max_size=1)
    assert "\\x1b[2J" in str(caught.value)
    assert "\x1b" not in str(caught.value)


def test_a_large_file_is_never_held_whole(box):
    sent, received = hashlib.sha256(), hashlib.sha256()

    def parts():
        for _ in range(32):
            sent.update(DATA)
            yield DATA

    tracemalloc.start()
    try:
        box.write("large", parts())
        for part in box.read_stream("large"):
            received.update(part)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert received.digest() == sent.digest()
    assert peak < 12 << 20


def test_an_abandoned_transfer_leaves_no_process(box):
    def count():
        return len(box.exec(["sh", "-c", "echo /proc/[0-9]*"]).stdout.split())

    def failing():
        yield DATA
        assert count() > idle
        raise ZeroDivisionError

    idle = count()
    with pytest.raises(ZeroDivisionError):
        box.write("cut", failing())
    stream = box.read_stream("/dev/zero")
    assert next(stream)
    stream.close()
    until(lambda: count() == idle)


def test_directories_are_copied_from_the_current_directory(box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("given").mkdir()
    Path("given/a").write_text("in")
    box.copy_in("given", "/tmp")
    box.exec(["ln", "-s", "/etc/passwd", "/tmp/given/away"])
    assert box.copy_out("/tmp/given", "taken") == ["away"]
    assert {one.name: one.read_text() for one in Path("taken").iterdir()} == {"a": "in"}
