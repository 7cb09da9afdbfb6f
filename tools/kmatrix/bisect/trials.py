"""Cells on other versions than the matrix declares. Neither file nor `kmatrix:CELL` changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kmatrix.bisect.ranges import Version
from kmatrix.build import preflight
from kmatrix.build.resolver import Resolver
from kmatrix.daemon import Daemon
from kmatrix.host.log import ProgressReporter
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.matrix.source import Entry, Source
from kmatrix.project.project import Project


@dataclass(frozen=True)
class _Steps:
    """Passes on no outcome: a cell that climbed only part of the ladder would read as skipped."""

    watcher: ProgressReporter

    def step(self, name: str, text: str) -> None:
        self.watcher.step(name, text)

    def line(self, name: str, text: str) -> None:
        self.watcher.line(name, text)

    def done(self, name: str, outcome: str = "") -> None:
        self.watcher.done(name)


class TrialResolver(Resolver):
    """Builds exactly the entry that it is given, wherever a branch has gone meanwhile."""

    def __init__(
        self, project: Project, watcher: ProgressReporter, cells: Sequence[Cell], *, emulate: bool
    ) -> None:
        daemon = Daemon.connect()
        _, threads = preflight.choose_parallelism(daemon, cells, 1)
        stages = StageRunner(daemon, project.store, project.packages_only, threads)
        super().__init__(project, _Steps(watcher), "trial", stages=stages, emulate=emulate)
        self._entries: dict[Source, Entry] = {}

    def cell(self, cell: Cell, library: PinnedLibrary, version: Version) -> Cell:
        source = replace(version.source, commit=version.commit or "")
        self._entries[source] = version.entry
        return cell.with_library(replace(library, source=source, trial=True))

    def source(self, name: str, source: Source, *, trial: bool = False) -> Entry:
        return self._entries[source] if trial else super().source(name, source)
