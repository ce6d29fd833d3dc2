"""Checkpoints, and reading and taking the changes to a workspace."""

from collections.abc import Sequence

from ._options import StrPath
from ._records import Applied, Branched, Change, Checkpoint, Fetched, Undone, change, record
from ._target import Target


class Review(Target):
    """The methods for a sandbox's work. Without `checkpoint`, they take it as it is now."""

    async def checkpoint(self) -> Checkpoint:
        """Saves the files as they are now."""
        return record(Checkpoint, await self._call("checkpoint"))

    async def checkpoints(self) -> list[Checkpoint]:
        """Lists the checkpoints, oldest first."""
        return [record(Checkpoint, one) for one in await self._call("checkpoints")]

    async def diff(self, *, checkpoint: int | None = None) -> list[Change]:
        """Lists the changes to the workspace."""
        return [change(one) for one in await self._call("diff", checkpoint=checkpoint)]

    async def apply(
        self,
        paths: Sequence[StrPath] | None = None,
        *,
        checkpoint: int | None = None,
        conflict_markers: bool = False,
        dry_run: bool = False,
    ) -> Applied:
        """Takes the changes into the checkout. Naming a held-back path exactly releases it."""
        how = {"checkpoint": checkpoint, "conflict_markers": conflict_markers, "dry_run": dry_run}
        return record(Applied, await self._call("apply", paths=paths, **how))

    async def undo(self) -> Undone:
        """Takes back the latest `apply`."""
        return record(Undone, await self._call("undo"))

    async def branch(
        self, name: str, *, checkpoint: int | None = None, sign: bool = False
    ) -> Branched:
        """Brings the commits made inside to a new branch of the checkout."""
        made = await self._call("branch", name=name, checkpoint=checkpoint, sign=sign)
        return record(Branched, made)

    async def fetch(self, *, checkpoint: int | None = None) -> Fetched:
        """Fetches the branches and tags made inside."""
        return record(Fetched, await self._call("fetch", checkpoint=checkpoint))
