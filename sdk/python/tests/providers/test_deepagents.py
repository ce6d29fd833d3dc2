import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

import immure
from immure.deepagents import Backend


@pytest.fixture(scope="module")
def box(debian):
    with immure.Sandbox(image=debian, user="root", writable_root=True, keep="nothing") as box:
        assert box.exec(["ln", "-s", "python3", "/usr/bin/python"]).code == 0
        yield box


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, box):
        return Backend(box)


@pytest.mark.also_as_root
def test_a_command_that_times_out_says_so_after_its_output(box):
    ran = Backend(box.aio, timeout=2).execute("echo one; echo two >&2; echo three; sleep 600")
    assert ran.exit_code == 124
    assert ran.output == "one\ntwo\nthree\n\nThe command timed out after 2 seconds."
