"""What a sandbox may reach, and what reaches it: ports, grants, receipts and approvals."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._options import Duration, Size
from ._records import Grant, Question, ports, record
from ._target import Target


class Authority(Target):
    """The methods that give and withdraw access."""

    async def publish(self, port: int, *, host_port: int = 0) -> int:
        """Shows a port on the host's loopback, by default on a free one. Gives the host's port."""
        return ports(await self._call("publish", ports=[f"{host_port}:{port}"]))[port]

    async def grant(
        self,
        *,
        allow: Sequence[str] | None = None,
        packages: Sequence[str] | None = None,
        grants: Sequence[Mapping[str, Any]] | None = None,
        expires: Duration | None = None,
        uses: int | None = None,
        max_bytes: Size | None = None,
    ) -> list[Grant]:
        """Gives hosts, registries, or `[[grant]]` tables of a policy, each with these limits."""
        limits = {"expires": expires, "uses": uses, "max_bytes": max_bytes}
        return await self._grants("grant", allow=allow, packages=packages, grants=grants, **limits)

    async def renew(
        self,
        grant: str,
        *,
        expires: Duration | None = None,
        uses: int | None = None,
        max_bytes: Size | None = None,
        budget: str | None = None,
    ) -> list[Grant]:
        """Gives a revoked, expired or used-up grant again."""
        limits = {"expires": expires, "uses": uses, "max_bytes": max_bytes, "budget": budget}
        return await self._grants("renew", grant=grant, **limits)

    async def revoke(self, grant: str) -> list[Grant]:
        """Withdraws a grant. When this returns, its connections are cut."""
        return await self._grants("revoke", grant=grant)

    async def revoke_all(self) -> list[Grant]:
        """Withdraws every grant."""
        return await self._grants("revoke_all")

    async def grants(self) -> list[Grant]:
        """Lists the grants, dead ones included."""
        return await self._grants("grants")

    async def receipts(self) -> list[dict[str, Any]]:
        """Lists what the sandbox has asked of the relay, and what came of it."""
        return list(await self._call("receipts"))

    async def questions(self) -> list[Question]:
        """Lists the requests that wait for an answer. They need `ask=True`."""
        return [record(Question, one) for one in await self._call("questions")]

    async def approve(
        self, question: str, *, always: bool = False, expires: Duration | None = None
    ) -> list[Grant]:
        """Allows one operation, or any number until `expires` or `always`."""
        return await self._grants("approve", question=question, always=always, expires=expires)

    async def deny(self, question: str, *, always: bool = False) -> None:
        """Refuses a request, and with `always` later ones for the same host."""
        await self._call("deny", question=question, always=always)

    async def _grants(self, method: str, /, **params: Any) -> list[Grant]:
        return [record(Grant, one) for one in await self._call(method, **params)]
