import pytest

import immure


@pytest.fixture
def box(checkout):
    with immure.Sandbox(checkout=checkout, keep="nothing") as box:
        yield box
