"""What each group of a sandbox's methods builds on."""

from typing import Any

from ._connection import Connection


class Target:
    """One sandbox, and the connection that reaches it."""

    def __init__(self, connection: Connection, id: str) -> None:
        self._connection = connection
        self._id = id

    @property
    def id(self) -> str:
        """The attempt's id, which the command line takes too."""
        return self._id

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._connection.call(method, sandbox=self._id, **params)
