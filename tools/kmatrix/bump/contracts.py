"""What a candidate breaks in the matrix's engines that the old pin does not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from kmatrix.bisect.engine import EngineUnderTest, line_of
from kmatrix.bisect.ranges import Version
from kmatrix.contract import Finding, Folder, Result, compare
from kmatrix.contract.layout import find_package
from kmatrix.errors import BuildError, InputError, KmatrixError
from kmatrix.host.log import ProgressReporter
from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.lock import LockKey
from kmatrix.project.project import Project
from kmatrix.sources import Tree


@dataclass(frozen=True)
class Contract:
    engine: str
    served: bool  # it decides; any other is only reported
    subject: EngineUnderTest
    result: Result
    unread: tuple[str, ...]  # the library's files that parsed before, and do not now

    @property
    def breaks(self) -> list[str]:
        return [line_of(each) for each in self.result.failures if self.subject.counts(each)]

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.result.findings]
        return {"engine": self.engine, "served": self.served, "findings": findings}


@dataclass(frozen=True)
class Contracts:
    project: Project
    pinned: PinnedLibrary
    old: Version
    watcher: ProgressReporter
    notes: list[str]
    asked_for: Sequence[tuple[str, Tree]] = ()  # engines that decide, beside those served

    def check(self, version: Version, library: Path) -> list[Contract]:
        """Against each engine that uses the library."""
        found, module = [], self.pinned.recipe.spec.module
        for each, path in ((version, library), (self.old, self._before)) if self._engines else ():
            try:
                find_package(path, module, role="library")
            except InputError:  # its build may write the package, or move it into place
                self.notes.append(f"the source of {each.name} has no package {module} to read")
                return []
        for name, served, tree in self._engines:
            self.watcher.step(self.pinned.source_name, f"checking the contract with {name}")
            try:
                found.append(self._one(name, served, Folder(tree.path, tree.key), library))
            except InputError as error:
                if served:
                    raise
                self.notes.append(f"{name} was not read: {error.message}")
        return [each for each in found if each.result.uses]

    def _one(self, name: str, served: bool, engine: Folder, library: Path) -> Contract:
        module, store = self.pinned.recipe.spec.module, self.project.store
        result = compare(engine, library, library_name=module, since=self._before, store=store)
        unread = _unread(result, module)
        if unread:
            known = _unread(compare(engine, self._before, library_name=module, store=store), module)
            unread = {file: why for file, why in unread.items() if file not in known}
        subject = EngineUnderTest(engine, self._counts, module)
        return Contract(name, served, subject, result, tuple(unread.values()))

    def _counts(self, finding: Finding) -> bool:
        excuses = (each for each in self.pinned.pin.excuses if each.check == "contract")
        return not any(fnmatchcase(finding.symbol, each.case) for each in excuses)

    @cached_property
    def _before(self) -> Path:
        fetcher, old = self.project.fetcher, self.old
        try:
            return fetcher.tree(old.source, old.entry).path
        except BuildError:  # the patches have been made anew for the candidate
            self.notes.append(f"the patches no longer apply to {old.name}, which was read bare")
            return fetcher.tree(replace(old.source, patches=()), old.entry | {"reverts": []}).path

    @cached_property
    def _engines(self) -> list[tuple[str, bool, Tree]]:
        named = {name for name, _ in self.asked_for}
        declared = [each for each in self._declared() if each[0] not in named]
        return [*((name, True, tree) for name, tree in self.asked_for), *declared]

    def _declared(self) -> Iterator[tuple[str, bool, Tree]]:
        project = self.project
        for name, source in project.matrix.engines.items():
            self.watcher.step(self.pinned.source_name, f"fetching {name}")
            locked = project.lock.get(LockKey.source(f"engines/{name}", source))
            try:
                yield name, self.pinned.serves(name), project.fetcher.open(source, locked)
            except KmatrixError as error:
                if self.pinned.serves(name):
                    raise
                self.notes.append(f"{name} was not read: {error.message}")


def _unread(result: Result, module: str) -> dict[str, str]:
    ours = (each for each in result.unresolved if each.file.partition("/")[0] == module)
    return {e.file: f"{e.file}:{e.line} {e.reason}" for e in ours if not e.symbol}
