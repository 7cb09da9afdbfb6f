"""`verify --here`. Whatever this imports must run in the one-file probe: see one_file.py."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.host import gpus
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.matrix.library import PortableRecipe
from kmatrix.probe_client import precompile
from kmatrix.probe_client.python import Python
from kmatrix.records import CellResult, Verdict
from kmatrix.store import Store
from kmatrix.verify.discovery import DiscoveryOptions, InstalledLibrary, discover
from kmatrix.verify.runner import CheckRunner


def result_of(name: str, found: InstalledLibrary, verdict: Verdict, store: Store) -> CellResult:
    subject = found.subject
    result = CellResult(name, subject.library.platform, subject.toolchain, verdict)
    result.fingerprint, result.notes = subject.fingerprint, list(found.notes)
    result.libraries = [subject.library.name]
    logs = (check.log for check in verdict.checks if check.status == "failed" and check.log)
    result.log = next((store.path(log) for log in logs), None)
    return result


@dataclass(frozen=True)
class Here:
    site: Python
    watcher: ProgressReporter

    def find(
        self, libraries: Sequence[PortableRecipe], request: DiscoveryOptions
    ) -> list[InstalledLibrary]:
        path = self.site.store.folder("logs") / f"survey-{self._name()}.log"
        with Activity("here", self.watcher).logged("looking for libraries", path) as log:
            found = discover(self.site, self.site.program, libraries, request, log)
        self.watcher.done("here")
        return found

    def verify(self, found: InstalledLibrary) -> CellResult:
        name, store = f"{found.subject.library.name}-here", self.site.store
        activity = Activity(name, self.watcher)
        ladder = CheckRunner(self.site, found.subject, self._name(), store, [], activity)
        result = result_of(name, found, ladder.run(again=True), store)
        result.about = {"host": platform.node(), "python": self.site.program}
        self.watcher.done(name, result.verdict.status)
        return result

    def fill(self, found: Sequence[InstalledLibrary], folder: Path) -> dict[str, float]:
        """Compile the shapes of the request's `warm` into a folder, for a pin's `warm.cache`."""
        if len(found) > 1:
            raise InputError("several libraries are installed", hint="choose one with --library")
        subject = found[0].subject
        seconds: dict[str, float] = {}
        activity = Activity(f"{subject.library.name}-here", self.watcher)
        path = self.site.store.folder("logs") / f"fill-{self._name()}.log"
        for gpu in gpus.suited(self.site.gpus(), subject.archs):
            with activity.logged(f"compiling on {gpu.name}", path) as log:
                library, shapes = subject.library, subject.warm
                seconds |= precompile.fill(
                    folder, self.site, library, shapes, gpu, log, subject.vendored
                )
        self.watcher.done(activity.name)
        return seconds

    def _name(self) -> str:
        """Never a digest, and new each time: what is installed here may change at any moment."""
        return f"host-{os.urandom(6).hex()}"
