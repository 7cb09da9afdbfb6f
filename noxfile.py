"""The nox sessions. Each sets up an environment, then runs kmatrix, the tests or the linters."""

import hashlib
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"


def _install(session: nox.Session, *groups: str) -> None:
    """Install kmatrix and these dependency groups into the session's environment.

    This happens only when pyproject.toml has changed, so that a later run starts at once, and works
    offline.
    """
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(Path("pyproject.toml").read_bytes() + bytes(Path.cwd())).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        extra = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), *groups)
        session.install("--editable", ".", *extra)
        stamp.write_text(wanted)


def _kmatrix(session: nox.Session, *arguments: str) -> None:
    _install(session)
    session.run("kmatrix", *arguments, *session.posargs)


def _pytest(session: nox.Session, *arguments: str) -> None:
    _install(session, "test")
    # The tests start kmatrix hundreds of times, and CI may have switched off Python's own caching.
    session.run("python", "-m", "compileall", "-q", "tools")
    session.run("pytest", *arguments, *session.posargs)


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
def unit(session: nox.Session) -> None:
    """Run the tests that need no Docker, network or browser. It takes about a minute."""
    selection = "not (docker or network or browser or heavy)"
    _pytest(session, "-m", selection, "--numprocesses=auto", "--maxprocesses=4")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the whole default suite. `-- -m real` and `-- -m slow` run those on real releases."""
    _pytest(session)


@nox.session
def bench(session: nox.Session) -> None:
    """Time each speed target beside its baseline. Name parts after --, or it takes an hour."""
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
    """Run ruff, mypy and import-linter."""
    _install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("mypy", "--config-file", "docker/mypy.ini")
    session.run("lint-imports")
