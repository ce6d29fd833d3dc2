"""`sdk/python/check` runs these tests with a throwaway home, in a network of their own."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")


from support import Server, git  # noqa: E402


def pytest_configure():
    if "IMMURE_TEST_IMAGES" not in os.environ:
        raise pytest.UsageError("run these tests with sdk/python/check")


@pytest.fixture(scope="session")
def images():
    return Path(os.environ["IMMURE_TEST_IMAGES"])


@pytest.fixture(scope="session")
def debian(images):
    return str(images / "debian.tar")


@pytest.fixture
def checkout(tmp_path):
    path = tmp_path / "project"
    path.mkdir()
    (path / "README.md").write_text("A project.\n")
    git(path, "init", "-q", "--template=", "-b", "main")
    git(path, "add", ".")
    git(path, "commit", "-qm", "Start")
    return path


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("the docs")
    with Server(tmp_path / "site") as server:
        yield server
