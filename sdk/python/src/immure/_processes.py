"""Commands inside a sandbox, collected or streamed."""

import contextlib
import weakref
from base64 import b64decode
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from signal import SIGKILL
from typing import Any, Self

from ._connection import Connection
from ._errors import error
from ._options import Duration, Size, StrPath
from ._records import Chunk, Result, result
from ._target import Target
from ._waiting import reply

MAX_OUTPUT = 16 << 20
INPUT_PART = 512 << 10


class AsyncProcess:
    """A command that runs. While nobody reads its output, it waits.

    Iterating gives its output in chunks. Closing it, or dropping it, kills its whole tree.
    """

    def __init__(self, connection: Connection, handle: str) -> None:
        self._connection = connection
        self._handle = handle
        self._outcome: dict[str, Any] | None = None
        self._interrupted: deque[Future[Any]] = deque()
        self._release = weakref.finalize(self, connection.notify, "release", handle=handle)

    async def read(self) -> Chunk | None:
        """Waits for more output, and gives `None` at the end. Cancelling it loses nothing."""
        while self._outcome is None:
            if self._interrupted:
                future = self._interrupted.popleft()
            else:
                _, future = self._connection.send("process.read", handle=self._handle)
            try:
                part = await reply(future)
            except BaseException:
                self._interrupted.append(future)
                raise
            if part["outcome"]:
                self._outcome = part["outcome"]
                self._release.detach()
            elif part["stdout"]:
                return Chunk("stdout", b64decode(part["stdout"]))
            elif part["stderr"]:
                return Chunk("stderr", b64decode(part["stderr"]))
        return None

    async def wait(self) -> Result:
        """Waits for its end. The result has the first 16 MiB of each stream that was not read."""
        kept, truncated = {"stdout": bytearray(), "stderr": bytearray()}, False
        async for chunk in self:
            room = MAX_OUTPUT - len(kept[chunk.stream])
            kept[chunk.stream] += chunk.data[:room]
            truncated |= len(chunk.data) > room
        assert self._outcome is not None
        return result(self._outcome, bytes(kept["stdout"]), bytes(kept["stderr"]), truncated)

    async def write(self, data: str | bytes) -> None:
        """Writes to its input, and waits until that is taken."""
        view = memoryview(_as_bytes(data))
        for start in range(0, len(view), INPUT_PART):
            await self._call("process.write", data=view[start : start + INPUT_PART])

    async def close_input(self) -> None:
        """Ends its input."""
        await self._call_unless_ended("process.write", close=True)

    async def signal(self, number: int) -> None:
        """Sends it a signal, unless it has ended."""
        await self._call_unless_ended("process.signal", signal=number)

    async def kill(self) -> None:
        """Kills it and all that it started. `wait` still gives the result."""
        await self.signal(SIGKILL)

    async def resize(self, rows: int, columns: int) -> None:
        """Resizes its terminal."""
        await self._call_unless_ended("process.resize", terminal=_terminal((rows, columns)))

    async def close(self) -> None:
        """Kills it unless it has ended, and drops its output."""
        self._release()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if (chunk := await self.read()) is None:
            raise StopAsyncIteration
        return chunk

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: str, /, **params: Any) -> None:
        await self._connection.call(method, handle=self._handle, **params)

    async def _call_unless_ended(self, method: str, /, **params: Any) -> None:
        with contextlib.suppress(LookupError):
            await self._call(method, **params)


class Commands(Target):
    """The methods that run commands."""

    async def exec(
        self,
        command: Sequence[StrPath],
        *,
        input: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        terminal: tuple[int, int] | None = None,
        max_output: Size | None = None,
    ) -> Result:
        """Runs a command to its end, with no shell. Its failure is a result, not an exception.

        A `timeout` or a cancellation kills all that it started. `terminal` is rows and columns.
        Of each stream the first `max_output` is kept: 16 MiB, or up to 128 MiB.
        """
        ran = await self._call(
            "exec",
            command=_words(command),
            input=None if input is None else _as_bytes(input),
            env=env,
            cwd=cwd,
            user=user,
            timeout=timeout,
            terminal=_terminal(terminal),
            max_output=max_output,
        )
        stdout, stderr = b64decode(ran["stdout"]), b64decode(ran["stderr"])
        return result(ran["outcome"], stdout, stderr, ran["truncated"])

    async def start(
        self,
        command: Sequence[StrPath],
        *,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> AsyncProcess:
        """Starts a command whose input and output are streamed."""
        opened = await self._call(
            "process.start",
            command=_words(command),
            env=env,
            cwd=cwd,
            user=user,
            timeout=timeout,
            terminal=_terminal(terminal),
        )
        return AsyncProcess(self._connection, opened["handle"])

    async def attach(self) -> AsyncProcess:
        """Follows the worker that `command` started. Closing this leaves the worker running."""
        return AsyncProcess(self._connection, (await self._call("process.attach"))["handle"])


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _words(command: Sequence[StrPath]) -> Sequence[StrPath]:
    if isinstance(command, str):
        remedy = 'for a shell, give ["sh", "-c", line]'
        raise error("invalid_input", "a command is a list of words", remedy=remedy)
    return command


def _terminal(size: tuple[int, int] | None) -> dict[str, int] | None:
    return None if size is None else {"rows": size[0], "columns": size[1]}
