"""From what was asked for to a version, in the form in which the matrix would hold it."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from kmatrix import pins
from kmatrix.bisect.ranges import Commits, Releases, Version, VersionRange, short
from kmatrix.bump.newest import is_glob, is_newer, newest
from kmatrix.errors import InputError
from kmatrix.matrix.source import Source
from kmatrix.pins.known import repository_of
from kmatrix.sources import Fetcher
from kmatrix.sources.history import GitHistory, Revision


@dataclass
class GitPin:
    fetcher: Fetcher
    old: Version
    follow: str
    notes: list[str] = field(default_factory=list)

    @cached_property
    def history(self) -> GitHistory:
        return GitHistory(self.fetcher.repository(self.old.source))

    @property
    def _tag(self) -> str:
        return self.old.source.ref.removeprefix("refs/tags/") if self.old.entry.get("tag") else ""

    @property
    def _branch(self) -> str:
        return "" if self._tag else self.old.source.ref

    def named(self, ref: str) -> Version:
        return self._version(self.history.find(ref), self.old.source)

    def followed(self, *, tags: bool) -> Version:
        """Never an older one: the pin itself, if nothing is newer."""
        if tags or is_glob(self.follow) or (self._tag and not self.follow):
            found = self._newest_tag()
        else:
            found = self.history.find(self.follow or self._branch or "HEAD")
        if found.kind == "tag" and self._tag:
            if found.name == self._tag and found.commit != self.old.commit:
                self.notes.append(f"the tag {self._tag} has moved; name it as REF to follow it")
            is_ahead = is_newer(found.name, self._tag)
        else:
            is_ahead = self._is_ahead(found)
        return self._version(found, self.old.source) if is_ahead else self.old

    def of_engine(self, pin: pins.EnginePin) -> Version:
        if pin.kind != "git":
            message = f"the engine pins the release {pin.ref} ({pin.place}), and this is a git pin"
            raise InputError(message, hint="bump a `pypi` pin from it")
        source = self.old.source
        if pin.repository.lower() in ("", repository_of(source.location).lower()):
            return self.named(pin.ref)
        try:  # a mirror or a fork has the same commits and tags, and branches of its own
            if (found := self.history.find(pin.ref)).kind != "branch":
                self.notes.append(f"the engine takes {pin.ref} from {pin.repository}")
                return self._version(found, source)
        except InputError:
            pass
        if not re.fullmatch(r"(https?|git)://[\w./:~-]+", url := pin.url.removeprefix("git+")):
            message = f"the engine takes {pin.ref} from {pin.repository} ({pin.place})"
            raise InputError(message, hint="set the pin's `git` to that repository")
        source = replace(source, location=url)
        return self._version(GitHistory(self.fetcher.repository(source)).find(pin.ref), source)

    def between(self, new: Version) -> VersionRange:
        """Raises `InputError` if the new one does not come after the old."""
        same = new.source.location == self.old.source.location
        history = self.history if same else GitHistory(self.fetcher.repository(new.source))
        history.find(self.old.point)
        return Commits(
            self.fetcher, new.source, history, (self.old.point, new.point), [self.old, new]
        )

    def settled(self, point: str, candidate: Version) -> Version:
        """A commit on the way to the candidate. A pin of a branch goes on naming that branch."""
        found = self._version(Revision(point, "commit", short(point)), candidate.source)
        if self._branch and candidate.source == self.old.source:
            return replace(found, source=candidate.source)
        return found

    def _newest_tag(self) -> Revision:
        glob = self.follow if is_glob(self.follow) else ""
        if not (name := newest(self.history.tags, glob, self._tag)):
            what = f"tag that matches {glob!r}" if glob else "tag that is a version"
            message = f"{self.old.source.where}: {self.history.repository.name} has no {what}"
            raise InputError(message, hint="name a REF, or set the pin's `follow`")
        return self.history.find(f"refs/tags/{name}")

    def _is_ahead(self, found: Revision) -> bool:
        history, old = self.history, self.history.find(self.old.point).commit
        if history.contains(old, found.commit):
            return False
        if found.kind != "tag" or history.contains(found.commit, old):
            return True
        ours, theirs = history.commits([old, found.commit])  # on two lines, only time can tell
        return theirs.time > ours.time

    def _version(self, found: Revision, source: Source) -> Version:
        """A `commit` stays one. A `ref` takes a tag, and a branch only in place of a branch."""
        name, ref = found.name, ""
        if self.old.source.ref and found.kind == "tag":
            ref = self.old.source.ref if name == self._tag else name
        elif self._branch and (found.kind == "branch" or self._is_head(found)):
            ref = self._branch if found.commit == self._head else name
        elif found.commit == self.old.commit and source == self.old.source:
            return self.old
        if found.kind != "tag":
            name = short(found.commit)
        source = replace(source, ref=ref, commit="" if ref else found.commit)
        is_tag = bool(ref) and found.kind == "tag"
        resolved = source if is_tag else replace(source, ref="", commit=found.commit)
        return Version(source, self.fetcher.resolve(resolved), name)

    @cached_property
    def _head(self) -> str | None:
        """Of the pin's own branch, if that is still there."""
        names = (f"refs/heads/{self._branch}", self._branch, f"refs/{self._branch}")
        return next(filter(None, map(self.history.refs.get, names)), None)

    def _is_head(self, found: Revision) -> bool:
        return found.commit == self._head


@dataclass
class ReleasePin:
    fetcher: Fetcher
    old: Version
    follow: str
    notes: list[str] = field(default_factory=list)

    @property
    def _project(self) -> str:
        return self.old.point.partition("==")[0]

    @property
    def _number(self) -> str:
        return self.old.point.partition("==")[2]

    @cached_property
    def _numbers(self) -> list[str]:
        from kmatrix.sources import index

        return list(map(str, index.versions(self._project, self.old.source.where)))

    def named(self, ref: str) -> Version:
        project, _, number = ref.rpartition("==")
        if not project or canonicalize_name(project) == canonicalize_name(self._project):
            project = self._project
        release = f"{project}=={number.removeprefix('v')}"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*==[A-Za-z0-9][\w.+!-]*", release):
            raise InputError(f"{ref!r} is not a version, and this is a `pypi` pin")
        if release == self.old.point:
            return self.old
        source = replace(self.old.source, location=release)
        return Version(source, self.fetcher.resolve(source))

    def followed(self, *, tags: bool) -> Version:
        if not (number := newest(self._numbers, self.follow, self._number)):
            message = f"no release of {self._project} matches {self.follow!r}"
            raise InputError(f"{self.old.source.where}: {message}", hint="change `follow`")
        return self.named(number) if is_newer(number, self._number) else self.old

    def of_engine(self, pin: pins.EnginePin) -> Version:
        if pin.kind != "pypi":
            message = f"the engine pins {pin.ref} of a repository ({pin.place}), not a release"
            raise InputError(message, hint="bump a `commit` or `ref` pin from it")
        return self.named(pin.ref)

    def between(self, new: Version) -> VersionRange:
        project, _, last = new.point.partition("==")
        if project != self._project or not is_newer(last, self._number):
            raise InputError(f"{new.point} does not come after {self.old.point}")
        inner = [n for n in self._numbers if is_newer(n, self._number) and is_newer(last, n)]
        # Only those that the pin could have moved to.
        kept = [n for n in inner if newest([n, self._number], self.follow, self._number) == n]
        points = [self.old.point, *(f"{project}=={number}" for number in kept), new.point]
        return Releases(self.fetcher, new.source, points, [self.old, new])

    def settled(self, point: str, candidate: Version) -> Version:
        return self.named(point)
