from pathlib import Path

import pytest

import immure
from support import Server


@pytest.fixture(scope="session", autouse=True)
def base_image(debian):
    """Using the archive once makes it known as localhost/debian:test."""
    immure.Sandbox(image=debian).close()


@pytest.fixture
def settings():
    """Writes the user's configuration, in which two names lead to loopback."""
    path = Path.home() / ".config/immure/config.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('[relay.resolve]\n"docs.test" = "127.0.0.1"\n"other.test" = "127.0.0.1"\n')
    yield path
    path.unlink()


@pytest.fixture
def mirror(images, settings):
    with Server(images / "mirror") as server:
        yield server
