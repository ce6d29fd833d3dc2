"""The blocking form, in which each method runs the coroutine of the async one to its end."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, Unpack

from ._client import Client
from ._options import Options
from ._processes import AsyncProcess
from ._records import Chunk
from ._sandbox import AsyncSandbox
from ._waiting import iterate, run

P = ParamSpec("P")
T = TypeVar("T")
Method: TypeAlias = Callable[Concatenate[Any, P], T]


def _adapt(method: Method[P, Any], finish: Callable[[Any], T]) -> Method[P, T]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def adapted(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self.aio, *args, **kwargs))

    return adapted


def _blocking(method: Method[P, Coroutine[Any, Any, T]]) -> Method[P, T]:
    return _adapt(method, run)


def _iterating(method: Method[P, AsyncGenerator[T, None]]) -> Method[P, Generator[T, None, None]]:
    return _adapt(method, iterate)


def _starting(method: Method[P, Coroutine[Any, Any, AsyncProcess]]) -> Method[P, "Process"]:
    return _adapt(method, lambda work: Process(run(work)))


def _static(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function, assigned=("__name__", "__doc__"))
    def adapted(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(function(*args, **kwargs))

    return adapted


class Process:
    """A command that runs. While nobody reads its output, it waits.

    Iterating gives its output in chunks. Closing it, or dropping it, kills its whole tree.
    """

    aio: AsyncProcess
    """The same process, for asyncio."""

    def __init__(self, aio: AsyncProcess) -> None:
        self.aio = aio

    read = _blocking(AsyncProcess.read)
    wait = _blocking(AsyncProcess.wait)
    write = _blocking(AsyncProcess.write)
    close_input = _blocking(AsyncProcess.close_input)
    signal = _blocking(AsyncProcess.signal)
    kill = _blocking(AsyncProcess.kill)
    resize = _blocking(AsyncProcess.resize)
    close = _blocking(AsyncProcess.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if (chunk := self.read()) is None:
            raise StopIteration
        return chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox:
    """Starts a sandbox. Any number of threads may use it.

    It lives until it is closed, its time runs out, or this process ends in any way.
    """

    aio: AsyncSandbox
    """The same sandbox, for asyncio."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self.aio = run(AsyncSandbox.create(**options))

    @classmethod
    def resume(cls, sandbox: str, /, **options: Unpack[Options]) -> Self:
        """Starts a sandbox on the files of one that has ended and was kept."""
        return cls._of(run(AsyncSandbox.resume(sandbox, **options)))

    @classmethod
    def open(cls, sandbox: str, /, *, client: Client | None = None) -> Self:
        """Finds a sandbox by its id or name, whoever started it."""
        return cls._of(run(AsyncSandbox.open(sandbox, client=client)))

    def fork(self, checkpoint: int | None = None, **options: Unpack[Options]) -> Self:
        """Starts a sandbox on a copy of this one's files. Processes are not copied."""
        return self._of(run(self.aio.fork(checkpoint, **options)))

    @property
    def id(self) -> str:
        """The attempt's id, which the command line takes too."""
        return self.aio.id

    list = staticmethod(_static(AsyncSandbox.list))
    gc = staticmethod(_static(AsyncSandbox.gc))

    info = _blocking(AsyncSandbox.info)
    evidence = _blocking(AsyncSandbox.evidence)
    logs = _blocking(AsyncSandbox.logs)
    events = _iterating(AsyncSandbox.events)
    wait = _blocking(AsyncSandbox.wait)
    stop = _blocking(AsyncSandbox.stop)
    close = _blocking(AsyncSandbox.close)
    destroy = _blocking(AsyncSandbox.destroy)

    exec = _blocking(AsyncSandbox.exec)
    start = _starting(AsyncSandbox.start)
    attach = _starting(AsyncSandbox.attach)

    read = _blocking(AsyncSandbox.read)
    read_text = _blocking(AsyncSandbox.read_text)
    read_stream = _iterating(AsyncSandbox.read_stream)
    write = _blocking(AsyncSandbox.write)
    stat = _blocking(AsyncSandbox.stat)
    list_dir = _blocking(AsyncSandbox.list_dir)
    mkdir = _blocking(AsyncSandbox.mkdir)
    remove = _blocking(AsyncSandbox.remove)
    rename = _blocking(AsyncSandbox.rename)
    copy_in = _blocking(AsyncSandbox.copy_in)
    copy_out = _blocking(AsyncSandbox.copy_out)

    publish = _blocking(AsyncSandbox.publish)
    grant = _blocking(AsyncSandbox.grant)
    renew = _blocking(AsyncSandbox.renew)
    revoke = _blocking(AsyncSandbox.revoke)
    revoke_all = _blocking(AsyncSandbox.revoke_all)
    grants = _blocking(AsyncSandbox.grants)
    receipts = _blocking(AsyncSandbox.receipts)
    questions = _blocking(AsyncSandbox.questions)
    approve = _blocking(AsyncSandbox.approve)
    deny = _blocking(AsyncSandbox.deny)

    checkpoint = _blocking(AsyncSandbox.checkpoint)
    checkpoints = _blocking(AsyncSandbox.checkpoints)
    diff = _blocking(AsyncSandbox.diff)
    apply = _blocking(AsyncSandbox.apply)
    undo = _blocking(AsyncSandbox.undo)
    branch = _blocking(AsyncSandbox.branch)
    fetch = _blocking(AsyncSandbox.fetch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run(self.aio.__aexit__())

    def __repr__(self) -> str:
        return f"<immure.Sandbox {self.id}>"

    @classmethod
    def _of(cls, aio: AsyncSandbox) -> Self:
        box = cls.__new__(cls)
        box.aio = aio
        return box
