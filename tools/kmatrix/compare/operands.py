"""What the two words after `compare` name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kmatrix.build.preflight import single_job_runner
from kmatrix.build.resolver import Resolver
from kmatrix.build.verify_image import AnyImage
from kmatrix.compare.results import Side, compare, compare_cells
from kmatrix.errors import InputError, suggest
from kmatrix.host.log import ProgressReporter
from kmatrix.images.probe import Container
from kmatrix.images.stages import StageRunner
from kmatrix.matrix import known_libraries
from kmatrix.matrix.cells import Cell
from kmatrix.probe_client.python import Python
from kmatrix.project.project import OfflineResolver, Project
from kmatrix.records.comparison import Comparison
from kmatrix.store import Store
from kmatrix.verify.discovery import DiscoveryOptions, InstalledLibrary
from kmatrix.verify.local import LocalVerifier


@dataclass(frozen=True)
class Operands:
    project: Project | None
    folder: Path  # where the user's own recipes are
    store: Store
    packages_only: bool
    wanted: DiscoveryOptions
    progress: ProgressReporter

    def compare(self, old: str, new: str) -> Comparison:
        if old in self._cells and new in self._cells:
            cells = self._cells[old], self._cells[new]
            return compare_cells(self._resolver, *cells, self.wanted.only)
        makers = {name: self._maker(name) for name in (old, new)}  # bad input is refused first
        sides = {name: make() for name, make in makers.items()}
        return compare(sides[old], sides[new], store=self.store, watcher=self.progress)

    @cached_property
    def _cells(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.project.matrix.cells} if self.project else {}

    @cached_property
    def _resolver(self) -> Resolver:
        assert self.project
        return Resolver(self.project, self.progress, stages=self._connect())

    def _connect(self) -> StageRunner:
        return single_job_runner(self.store, packages_only=self.packages_only)

    def _maker(self, name: str) -> Callable[[], Side]:
        path = Path(name)
        if name in self._cells:
            return lambda: Side.built(self._resolver, self._cells[name], self.wanted.only)
        if (program := path / "bin" / "python").exists() or _is_python(program := path):
            return lambda: self._python(name, program)
        if path.is_file():
            side = Side.read(path, self.wanted.library)
            return lambda: side
        if ":" in name and not path.exists():
            return lambda: self._image(name)
        message = f"{name} is not a cell, a result's file, a Python, or an image as NAME:TAG"
        raise InputError(message, hint=suggest(name, self._cells) if self._cells else "")

    def _python(self, name: str, program: Path) -> Side:
        here = LocalVerifier(Python(str(program.absolute()), self.store), self.progress)
        found = _only(name, here.find(known_libraries.known(self.folder), self.wanted))
        return Side.of(here.verify(found), (here.python, found.target), name)

    def _image(self, name: str) -> Side:
        known = OfflineResolver(self.project) if self.project else None
        image = AnyImage.open(self._connect(), name, self.progress, known)
        found = _only(name, image.find(known_libraries.known(self.folder), self.wanted))
        site = Container(image.stages, image.image, ours=bool(found.target.fingerprint))
        return Side.of(image.verify(found), (site, found.target), name)


def _is_python(path: Path) -> bool:
    return path.name.startswith("python") and path.is_file() and os.access(path, os.X_OK)


def _only(name: str, found: list[InstalledLibrary]) -> InstalledLibrary:
    if len(found) > 1:
        raise InputError(f"{name} has several libraries", hint="choose one with --library")
    return found[0]
