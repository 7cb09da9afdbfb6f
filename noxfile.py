"""Sessions. Each sets up an environment and calls the package; see the README."""

import hashlib
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"


def _install(session: nox.Session, *groups: str) -> None:
    """Only when pyproject.toml has changed, so that a later run starts at once, and offline."""
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(Path("pyproject.toml").read_bytes() + bytes(Path.cwd())).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        extra = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), *groups)
        session.install("--editable", ".", *extra)
        stamp.write_text(wanted)


def _kmatrix(session: nox.Session, *arguments: str) -> None:
    _install(session)
    session.run("kmatrix", *arguments, *session.posargs)


@nox.session(name="build-rocm")
def build_rocm(session: nox.Session) -> None:
    """Build and verify ROCm cells. Arguments after -- go to `kmatrix build`."""
    _kmatrix(session, "build", "--platform", "rocm")


@nox.session(name="build-cuda")
def build_cuda(session: nox.Session) -> None:
    """Build and verify CUDA cells. Arguments after -- go to `kmatrix build`."""
    _kmatrix(session, "build", "--platform", "cuda")


@nox.session
def verify(session: nox.Session) -> None:
    """Run the checks again on cells that are built."""
    _kmatrix(session, "verify")


@nox.session
def publish(session: nox.Session) -> None:
    """Push the images that passed, and every record."""
    _kmatrix(session, "publish")


@nox.session
def report(session: nox.Session) -> None:
    """Show the compatibility grid."""
    _kmatrix(session, "report")


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests. `-- -m real` and `-- -m slow` run those on real releases."""
    _install(session, "test")
    # The tests start kmatrix hundreds of times, and CI may have switched off Python's own caching.
    session.run("python", "-m", "compileall", "-q", "tools")
    session.run("pytest", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Each speed target beside its baseline. Name parts after --, or it takes an hour."""
    _install(session, "bench")
    session.run("python", "-m", "bench", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. `-- --renew` first rewrites its generated parts."""
    _install(session, "docs", "test")
    if "--renew" in session.posargs:
        session.run("python", "-m", "tests.docs.generate")
    session.run("mkdocs", "build", "--strict")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy and the import layers."""
    _install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("mypy", "--config-file", "docker/mypy.ini")
    session.run("lint-imports")
