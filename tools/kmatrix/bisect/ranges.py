"""The versions between a good one and a bad one: a repository's commits, or an index's releases."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.matrix.source import Entry, Source
from kmatrix.sources import Fetcher, checkout, patches
from kmatrix.sources.history import GitHistory
from kmatrix.sources.snapshot import CommitSnapshot, Snapshots

Checkout = Callable[[str], Path]  # a point's files, which last until the next call


@dataclass(frozen=True)
class Version:
    """A source with what it resolved to."""

    source: Source
    entry: Entry
    label: str = ""  # such as the tag by which a commit was chosen

    @property
    def commit(self) -> str | None:
        return str(self.entry["commit"]) if self.source.kind == "git" else None

    @property
    def point(self) -> str:
        return self.commit or self.source.location

    @property
    def name(self) -> str:
        return self.label or (self.source.ref if self.entry.get("tag") else short(self.point))


def short(point: str) -> str:
    return point if "==" in point else point[:12]


class VersionRange(ABC):
    """`points` are SHAs or releases: the good end first, and the bad end last."""

    fork: str | None = None  # the second point, where the good end is on another line

    def __init__(
        self, fetcher: Fetcher, source: Source, points: Sequence[str], known: Sequence[Version]
    ) -> None:
        self.fetcher, self.source, self.points = fetcher, source, list(points)
        self._versions = {version.point: version for version in known}

    @property
    def changes(self) -> list[str]:
        """Identifies what the pin does to every point."""
        return [*self.source.reverts, *patches.hashes(self.source.patches, self.source.where)]

    def version(self, point: str) -> Version:
        if point not in self._versions:
            source = self._source_at(point)
            self._versions[point] = Version(source, self.fetcher.resolve(source))
        return self._versions[point]

    @abstractmethod
    def _source_at(self, point: str) -> Source: ...

    @abstractmethod
    def checkout(self, scratch: Path) -> Checkout:
        """As a build would get them. Raises `BuildError` where a patch does not apply."""

    @cached_property
    def snapshots(self) -> Callable[[str], CommitSnapshot] | None:
        """A far cheaper way to read points, if there is one."""
        return None

    def touching(self, files: Collection[str]) -> list[str]:
        return []

    def titles(self, points: Sequence[str]) -> list[str]:
        return list(points)


class Releases(VersionRange):
    def _source_at(self, point: str) -> Source:
        return replace(self.source, location=point)

    def checkout(self, scratch: Path) -> Checkout:
        def unpack(point: str) -> Path:
            version = self.version(point)
            return self.fetcher.tree(version.source, version.entry).path

        return unpack


class Commits(VersionRange):
    """First parents only: a merged branch counts as one step, as it did for those who pin."""

    def __init__(
        self,
        fetcher: Fetcher,
        source: Source,
        history: GitHistory,
        ends: tuple[str, str],
        known: Sequence[Version] = (),
    ) -> None:
        self.history, (good, bad) = history, ends
        line = history.first_parents(good, bad)
        if not line:
            relation = "the same commit as" if good == bad else "older than"
            message = f"the bad commit {short(bad)} is {relation} the good one"
            raise InputError(message, hint="the search is for a break, so --good comes first")
        parents = history.commits(line[:1])[0].parents
        if not parents:
            raise InputError(f"{short(good)} and {short(bad)} share no first-parent history")
        if parents[0] != good:
            self.fork = parents[0]
            line.insert(0, self.fork)
        super().__init__(fetcher, source, [good, *line], known)

    def _source_at(self, point: str) -> Source:
        return replace(self.source, commit=point, ref="")

    def checkout(self, scratch: Path) -> Checkout:
        repository, source = self.history.repository, self.source

        def export(point: str) -> Path:
            shutil.rmtree(scratch / "src", ignore_errors=True)
            reverts = [repository.expand(sha) for sha in source.reverts]
            checkout.export(repository, point, reverts, scratch / "src")
            patches.apply(source.patches, scratch / "src", source.where)
            return scratch / "src"

        return export

    @cached_property
    def snapshots(self) -> Callable[[str], CommitSnapshot] | None:
        return None if self.changes else Snapshots(self.history.repository).at

    def touching(self, files: Collection[str]) -> list[str]:
        return self.history.first_parents(self.points[0], self.points[-1], files) if files else []

    def titles(self, points: Sequence[str]) -> list[str]:
        return [f"{short(each.sha)} {each.subject}" for each in self.history.commits(points)]
