"""One `immure rpc` process, and the requests that await its replies."""

import base64
import contextlib
import functools
import itertools
import json
import logging
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

from ._errors import Error, decode_error, error, escape
from ._waiting import promise, reply

VERSION = 1
# How much of the end of the server's standard error explains its exit.
LAST_WORDS = 4096

log = logging.getLogger("immure")


@functools.lru_cache(maxsize=1024)
def warn_once(text: str) -> None:
    """Logs a warning, but not again for each of a hundred sandboxes."""
    log.warning("immure: %s", "\n".join(map(escape, text.split("\n"))))


class Connection:
    """Safe to use from any thread and any event loop.

    Each direction has a thread. So an event loop never blocks on the socket, and a
    `KeyboardInterrupt` cannot cut a line in two.
    """

    def __init__(self, executable: str, env: Mapping[str, str] | None) -> None:
        self._owner = os.getpid()
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._ending: str | None = None
        self._max_line: int | None = None
        self._start(executable, env)
        self._reader = threading.Thread(target=self._read, name="immure-read", daemon=True)
        self._writer = threading.Thread(target=self._write, name="immure-write", daemon=True)
        self._writer.start()
        self._reader.start()
        try:
            _, welcome = self.send("hello", version=VERSION, owner=self._owner)
            self._max_line = welcome.result()["limits"]["message"]
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self._ending is None and self._owner == os.getpid()

    async def call(self, method: str, /, **params: Any) -> Any:
        """Gives the result of a request. If the caller is interrupted, the request is cancelled."""
        number, future = self.send(method, **params)
        try:
            return await reply(future)
        except Error:
            raise
        except BaseException:
            self.notify("cancel", request=number)
            future.add_done_callback(lambda late: self._take_back(method, late))
            raise

    def send(self, method: str, /, **params: Any) -> tuple[int, Future[Any]]:
        """Starts a request. Parameters that are `None` are left out."""
        if self._owner != os.getpid():
            remedy = "use `Sandbox.open(id)` in this process"
            raise error("wrong_state", "the client belongs to the parent process", remedy=remedy)
        number, future = next(self._numbers), promise()
        line = _encode({"id": number, "method": method}, params)
        if self._max_line is not None and len(line) > self._max_line:
            what = f"the request is over {self._max_line >> 20} MiB when encoded"
            raise error("limit_exceeded", what, remedy="stream it, with `start` or `write`")
        self._pending[number] = future
        # The reader sets `_ending` before it fails what is pending, so one of the two sees this.
        if self._ending is not None:
            self._pending.pop(number, None)
            raise self._gone()
        self._outbox.put(line)
        return number, future

    def notify(self, method: str, /, **params: Any) -> None:
        """Sends a request that gets no reply. It takes no lock, so a finalizer may call it."""
        if self.is_open:
            self._outbox.put(_encode({"method": method}, params))

    def close(self) -> None:
        """Waits until the server has closed its sandboxes and exited."""
        if self._owner == os.getpid():
            self._outbox.put(None)
            self._reader.join()

    def _start(self, executable: str, env: Mapping[str, str] | None) -> None:
        # Unlike a pipe, a socket can be ended while a forked child still holds a copy of it.
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            try:
                # In a session of its own, it outlives a Ctrl-C or a kill of the process group for
                # long enough to clean up.
                self._server = subprocess.Popen(
                    [executable, "rpc"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._stderr,
                    env=env,
                    start_new_session=True,
                )
            except OSError as cause:
                self._socket.close()
                self._stderr.close()
                remedy = "install the wheel, or set IMMURE_EXECUTABLE"
                raise error("unsupported", f"cannot run {executable}", str(cause), remedy) from None

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while (line := self._outbox.get()) is not None:
                self._socket.sendall(line, socket.MSG_NOSIGNAL)
            self._socket.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        try:
            with self._socket.makefile("rb", 1 << 16) as lines:
                for line in lines:
                    self._deliver(json.loads(line))
        except ConnectionError:
            pass
        except (ValueError, LookupError, TypeError):
            log.error("immure rpc sent a line that is not of its protocol")
        finally:
            self._end()

    def _deliver(self, message: Mapping[str, Any]) -> None:
        if "id" not in message:
            if message["method"] == "note":
                _log_note(message["params"])
        elif "error" in message:
            failure = decode_error(message["error"]["data"])
            self._pending.pop(message["id"]).set_exception(failure)
        else:
            result = message["result"]
            self._pending.pop(message["id"]).set_result(result)

    def _end(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._outbox.put(None)
        self._writer.join()
        status = self._server.wait()
        with self._socket, self._stderr:
            self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - LAST_WORDS))
            said = self._stderr.read().decode(errors="replace").strip()
        self._ending = said or (f"its status was {status}" if status else "it was closed")
        if status and not self._pending:
            log.warning("%s", self._gone())
        for number in list(self._pending):
            if future := self._pending.pop(number, None):
                future.set_exception(self._gone())

    def _gone(self) -> Error:
        remedy = "its sandboxes have ended with it; start new ones"
        return error("unreachable", "immure rpc has exited", self._ending, remedy)

    def _take_back(self, method: str, late: Future[Any]) -> None:
        """Ends what a request has opened just as its caller gave up."""
        result = None if late.exception() else late.result()
        if isinstance(result, dict) and result.get("handle"):
            self.notify("release", handle=result["handle"])
        elif isinstance(result, dict) and method == "create":
            self.notify("close", sandbox=result["id"], grace=0)


def _log_note(note: Mapping[str, Any]) -> None:
    if note["warning"]:
        warn_once(note["text"])
    else:
        log.info("immure: %s", escape(note["text"]))


def _encode(envelope: Mapping[str, Any], params: Mapping[str, Any]) -> bytes:
    given = {key: value for key, value in params.items() if value is not None}
    return (_encoder.encode({"jsonrpc": "2.0", **envelope, "params": given}) + "\n").encode()


def _plain(value: object) -> object:
    """Turns what JSON lacks into the protocol's form."""
    match value:
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case os.PathLike():
            return os.fsdecode(value)
        case timedelta():
            return value.total_seconds()
        case Mapping():
            return dict(value)
        case Iterable():
            return list(value)
    raise TypeError(f"immure cannot take a {type(value).__name__}")


_encoder = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":"))
