"""Lets one coroutine serve both the async and the blocking form of a method.

The coroutines of this package wait only in `reply`. Under `run` that blocks, so they never suspend
and need no event loop.
"""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Generator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ._errors import error

T = TypeVar("T")

_is_blocking = ContextVar("immure_is_blocking", default=False)


def promise() -> Future[Any]:
    """Makes a future that a cancelled waiter cannot cancel, so that its late result is seen."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


async def reply(future: Future[T]) -> T:
    """Waits for a `promise`."""
    return future.result() if _is_blocking.get() else await asyncio.wrap_future(future)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine of this package to its end, on this thread."""
    token = _is_blocking.set(True)
    try:
        work.send(None)
        while True:
            what = "a blocking call got an async source"
            work.throw(error("invalid_input", what, remedy="use AsyncSandbox"))
    except StopIteration as done:
        return cast("T", done.value)
    finally:
        _is_blocking.reset(token)


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Gives the items of an async generator of this package, and blocks for each."""
    try:
        while True:
            try:
                item = run(items.asend(None))
            except StopAsyncIteration:
                return
            yield item
    finally:
        run(items.aclose())
