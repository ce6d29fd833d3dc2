"""Inspect's own checks of a provider."""

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from immure.inspect import Environment

# They want one user's files kept from another, and all users inside share one uid.
NEED_TWO_UIDS = {
    "test_read_file_as_user": pytest.RaisesExc(AssertionError, match="got SandboxUserUnsupported"),
    "test_write_file_as_user": SandboxUserUnsupportedError,
}


@pytest.fixture
async def sandbox_env(request, debian):
    if refusal := NEED_TWO_UIDS.get(request.node.originalname):
        request.node.add_marker(pytest.mark.xfail(raises=refusal, reason="one uid"))
    environments = await Environment.sample_init("self_check", debian, {})
    yield environments["default"]
    await Environment.sample_cleanup("self_check", debian, environments, False)
