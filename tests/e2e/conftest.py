from types import SimpleNamespace

import pytest

from kmatrix.host.log import Log
from tests.support import servers


@pytest.fixture(scope="session", autouse=True)
def always_tidy(tidy_daemon):
    """Also after the tests that need no base."""


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with servers.registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("w", buffering=1) as file:
        yield Log(tmp_path / "log", file, "test", SimpleNamespace(line=print))
