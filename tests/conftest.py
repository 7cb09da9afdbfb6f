import pytest
from hypothesis import settings

from kmatrix.store import Store
from tests.support import docker, servers
from tests.support.registries import secure_registry
from tests.support.workspace import Workspace

TEST_BASE = "kmatrix-test:base"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "work space")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with servers.package_index(tmp_path_factory.mktemp("index")) as running:
        yield running


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_registry(tmp_path_factory.mktemp("secure")) as registry:
        yield registry


@pytest.fixture
def git_host(tmp_path):
    """A folder, and the URL that its repositories are served under."""
    (folder := tmp_path / "served").mkdir()
    with servers.git_server(folder) as url:
        yield folder, url


@pytest.fixture(scope="session")
def tidy_daemon():
    """Remove the tiny library's images afterwards. The Debian base stays, for the next run."""
    yield
    ours = [t for t in docker.tags() if t.startswith(("kmatrix:tiny-", "kmatrix-test:"))]
    if ours:
        docker.docker("rmi", *ours, check=False)


@pytest.fixture(scope="session")
def first_build(tmp_path_factory, tidy_daemon):
    """A cell from nothing but package mirrors: a bootstrapped root, apt, and the tiny library."""
    workspace = Workspace(tmp_path_factory.mktemp("first"))
    base = {
        "platform": "rocm",
        "image": "debian:trixie-slim",
        "toolchain": True,
        "archs": ["gfx942"],
        "apt": ["python3", "gcc", "libc6-dev"],
    }
    workspace.matrix({"first": workspace.source("first")}, {"debian": base})
    ran = workspace.build("--packages-only")
    assert ran.status == 0, ran.err
    return workspace, ran


@pytest.fixture(scope="session")
def base(first_build):
    """That cell's base, as a local image that tests can name without reaching any registry."""
    labels = docker.inspect(first_build[1].cell["tags"][0])["Config"]["Labels"]
    layers = docker.inspect(first_build[1].cell["tags"][0])["RootFS"]["Layers"][:-1]
    assert labels["kmatrix.toolchain"] == "true"
    system = next(
        tag
        for tag in docker.tags()
        if tag.startswith("kmatrix-base:system-")
        and docker.inspect(tag)["RootFS"]["Layers"] == layers
    )
    docker.docker("tag", system, TEST_BASE)
    return {"platform": "rocm", "image": TEST_BASE, "toolchain": True, "archs": ["gfx942"]}
