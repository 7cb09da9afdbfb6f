"""`kmatrix doctor`: what this host has, what it lacks, and how to get that."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from kmatrix.build.preflight import FLOOR
from kmatrix.console.text import counted
from kmatrix.daemon import Daemon
from kmatrix.daemon.command import docker_command
from kmatrix.errors import KmatrixError, MachineError
from kmatrix.host import gpus
from kmatrix.host.machine import GB, free_disk
from kmatrix.images import bootstrap
from kmatrix.project.project import Project
from kmatrix.sources import git, index
from kmatrix.store import Store

_COMFORTABLE = 15 * GB


@dataclass(frozen=True)
class Item:
    name: str
    status: Literal["ok", "warning", "missing"]
    detail: str
    hint: str = ""


def examine(store: Store, matrix: Path | None) -> Iterator[Item]:
    daemon = None
    try:
        daemon = Daemon.connect()
    except MachineError as error:
        yield Item("daemon", "missing", error.message, error.hint)
    else:
        memory = daemon.info["MemTotal"] / GB
        detail = (
            f"Docker {daemon.version}, {daemon.info['NCPU']} {daemon.cpu} cores, {memory:.0f} GB"
        )
        yield Item("daemon", "ok", detail)
    yield _tried("buildkit", lambda: f"through {docker_command()}")
    yield _git()
    yield _tried("index", lambda: "answers" if index.is_reachable() else "is switched off")
    yield _disk("store", store.root)
    if daemon and daemon.data_folder:
        yield _disk("images", daemon.data_folder)
    if obstacle := bootstrap.obstacle():
        yield Item(
            "bootstrap", "warning", obstacle, "needed only where debian: images cannot be pulled"
        )
    else:
        yield Item("bootstrap", "ok", "a debian: image can be made from this host's mirror")
    found = dict.fromkeys(f"{gpu.name} ({gpu.arch})" for gpu in gpus.detect())
    yield Item("gpu", "ok", ", ".join(found) or "none; cells can reach cpu-verified")
    if matrix:
        yield _matrix(matrix, store)


def _matrix(path: Path, store: Store) -> Item:
    try:
        project = Project.open(path, store)
    except KmatrixError as error:
        return Item("matrix", "missing", error.message, error.hint)
    for mistake in project.mistakes():
        return Item("matrix", "warning", mistake.message, mistake.hint)
    return Item("matrix", "ok", f"{counted(len(project.matrix.cells), 'cell')} in {path}")


def _tried(name: str, describe: Callable[[], str]) -> Item:
    try:
        return Item(name, "ok", describe())
    except KmatrixError as error:
        return Item(name, "missing", error.message, error.hint)


def _git() -> Item:
    if not shutil.which("git"):
        return Item("git", "missing", "there is no git command", "install git")
    item = _tried("git", git.require_version)
    return item if item.status == "ok" else replace(item, status="warning")


def _disk(name: str, path: Path) -> Item:
    free = free_disk(path)
    detail = f"{free / GB:.0f} GB free at {path}"
    if free >= _COMFORTABLE:
        return Item(name, "ok", detail)
    hint = "a Debian base takes about 6 GB and a vendor's up to 40; `kmatrix clean` frees ours"
    return Item(name, "warning" if free >= FLOOR else "missing", detail, hint)
