"""Finds the executable, and keeps the client that sandboxes share by default."""

import atexit
import os
import threading
from collections.abc import Mapping
from importlib import metadata
from typing import Self

from ._connection import Connection


class Client:
    """One `immure rpc` process, which serves any number of sandboxes.

    Sandboxes share a default one, which takes `os.environ` as it is at the first use. Make your own
    for another `env` or `executable`, or to end a group of sandboxes together.
    """

    def __init__(
        self,
        *,
        executable: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._connection = Connection(os.fspath(executable or find_executable()), env)
        atexit.register(self.close)

    def close(self) -> None:
        """Closes every sandbox that this client started, and waits for that."""
        self._connection.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_default: Client | None = None
_default_lock = threading.Lock()


def connect(client: Client | None) -> Connection:
    """Gives the connection of `client`, or else that of the default one, started if need be."""
    global _default
    if client is not None:
        return client._connection
    with _default_lock:
        if _default is None or not _default._connection.is_open:
            _default = Client()
        return _default._connection


def find_executable() -> str:
    """Gives `IMMURE_EXECUTABLE`, or else the wheel's own, or else the name to look up on `PATH`."""
    if named := os.environ.get("IMMURE_EXECUTABLE"):
        return named
    # The wheel's record knows where its scripts went, also if that is not on `PATH`.
    for wheel in metadata.distributions(name="immure"):
        for file in wheel.files or ():
            if file.name == "immure" and os.path.isfile(path := str(file.locate())):
                return os.path.normpath(path)
    return "immure"


def _renew_lock() -> None:
    global _default_lock
    _default_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
