"""Find the version that a bump tries, in the form in which the matrix would declare it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from kmatrix.bisect.ranges import CommitRange, LibraryVersion, ReleaseRange, VersionRange, short
from kmatrix.bump.newest import is_glob, is_newer, newest
from kmatrix.errors import InputError
from kmatrix.matrix.source import Source
from kmatrix.pins import EnginePin
from kmatrix.pins.known import repository_of
from kmatrix.sources import Fetcher
from kmatrix.sources.history import GitHistory, Revision


@dataclass
class GitUpstream:
    """The repository of a `commit` or `ref` pin, as a source of candidates."""

    fetcher: Fetcher
    old: LibraryVersion  # the pin as it is
    follow: str  # the pin's `follow`: a branch or a glob for tags, or empty
    notes: list[str] = field(default_factory=list)

    def named(self, ref: str) -> LibraryVersion:
        """Return the version at a tag, a branch or a SHA."""
        return self._as_pinned(self._history.find(ref), self._old_source)

    def followed(self, *, tags: bool) -> LibraryVersion:
        """Return the newest version of what the pin follows or, with `tags`, the newest tag.

        If that is not ahead of the pin, return the pin's own version.
        """
        if tags or is_glob(self.follow) or (self._tag and not self.follow):
            found = self._newest_tag()
        else:
            found = self._history.find(self.follow or self._branch or "HEAD")
        if found.kind == "tag" and self._tag:
            if found.name == self._tag and found.commit != self.old.commit:
                self.notes.append(f"the tag {self._tag} has moved; name it as REF to follow it")
            is_ahead = is_newer(found.name, self._tag)
        else:
            is_ahead = self._is_ahead(found)
        return self._as_pinned(found, self._old_source) if is_ahead else self.old

    def pinned_by(self, pin: EnginePin) -> LibraryVersion:
        """Return the version that an engine pins, from the engine's fork if ours lacks it."""
        if pin.kind != "git":
            message = f"the engine pins the release {pin.ref} ({pin.place}), and this is a git pin"
            raise InputError(message, hint="bump a `pypi` pin from it")
        ours = self._old_source
        if pin.repository.lower() in ("", repository_of(ours.location).lower()):
            return self.named(pin.ref)

        # A mirror or a fork shares commits and tags with our repository, but not its branches.
        with suppress(InputError):
            found = self._history.find(pin.ref)
            if found.kind != "branch":
                self.notes.append(f"the engine takes {pin.ref} from {pin.repository}")
                return self._as_pinned(found, ours)

        # The URL comes from the engine's files, so accept only a plain one of a remote host.
        url = pin.url.removeprefix("git+")
        if not re.fullmatch(r"(https?|git)://[\w./:~-]+", url):
            message = f"the engine takes {pin.ref} from {pin.repository} ({pin.place})"
            raise InputError(message, hint="set the pin's `git` to that repository")
        fork = replace(ours, location=url)
        return self._as_pinned(self._history_of(fork).find(pin.ref), fork)

    def range_to(self, new: LibraryVersion) -> VersionRange:
        """Return the commits from the pin to `new`. Raise InputError if `new` is not later."""
        is_same_repository = new.source.location == self._old_source.location
        history = self._history if is_same_repository else self._history_of(new.source)
        history.find(self.old.point)  # fetches the old commit, which may be on no branch
        return CommitRange(
            self.fetcher,
            new.source,
            history,
            good=self.old.point,
            bad=new.point,
            known=[self.old, new],
        )

    def version_at(self, point: str, candidate: LibraryVersion) -> LibraryVersion:
        """Return a commit on the way to the candidate. A pin of a branch keeps naming it."""
        found = self._as_pinned(Revision(point, "commit", short(point)), candidate.source)
        if self._branch and candidate.source == self._old_source:
            return replace(found, source=candidate.source)
        return found

    @property
    def _old_source(self) -> Source:
        return self.old.source

    @property
    def _tag(self) -> str:
        """Return the tag that the pin names, or "" if it names none."""
        return self._old_source.ref.removeprefix("refs/tags/") if self.old.entry.get("tag") else ""

    @property
    def _branch(self) -> str:
        """Return the branch that the pin names, or "" if it names none."""
        return "" if self._tag else self._old_source.ref

    @cached_property
    def _branch_head(self) -> str | None:
        """Return the commit at the head of the pin's branch, or None if that branch is gone."""
        refs = self._history.refs
        names = (f"refs/heads/{self._branch}", self._branch, f"refs/{self._branch}")
        return next((refs[name] for name in names if name in refs), None)

    @cached_property
    def _history(self) -> GitHistory:
        return self._history_of(self._old_source)

    def _history_of(self, source: Source) -> GitHistory:
        return GitHistory(self.fetcher.repository(source))

    def _newest_tag(self) -> Revision:
        """Return the newest tag that the pin may follow, or raise InputError."""
        history = self._history
        glob = self.follow if is_glob(self.follow) else ""
        name = newest(history.tags, glob, self._tag)
        if not name:
            wanted = f"tag that matches {glob!r}" if glob else "tag that is a version"
            message = f"{self._old_source.where}: {history.repository.name} has no {wanted}"
            raise InputError(message, hint="name a REF, or set the pin's `follow`")
        return history.find(f"refs/tags/{name}")

    def _is_ahead(self, found: Revision) -> bool:
        """Return whether moving the pin to `found` would move it forwards."""
        history = self._history
        old_commit = history.find(self.old.point).commit
        if history.contains(old_commit, found.commit):
            return False
        if found.kind != "tag" or history.contains(found.commit, old_commit):
            return True
        # A tag on a release branch is neither before nor after the pin, so compare their dates.
        old, new = history.commits([old_commit, found.commit])
        return new.time > old.time

    def _as_pinned(self, found: Revision, source: Source) -> LibraryVersion:
        """Return a revision of `source` in the form that the pin would have.

        A `commit` pin stays one. A `ref` pin takes a tag by name, and a branch by name only if it
        named a branch before. Anything else makes it a `commit` pin.
        """
        old = self._old_source
        ref = ""
        if old.ref and found.kind == "tag":
            ref = old.ref if found.name == self._tag else found.name
        elif self._branch and found.commit == self._branch_head:
            ref = self._branch
        elif self._branch and found.kind == "branch":
            ref = found.name
        elif found.commit == self.old.commit and source == old:
            return self.old

        by_commit = replace(source, ref="", commit=found.commit)
        declared = replace(source, ref=ref, commit="") if ref else by_commit
        # Resolve a branch by its commit, since it may have moved after it was looked up.
        entry = self.fetcher.resolve(declared if found.kind == "tag" else by_commit)
        label = found.name if found.kind == "tag" else short(found.commit)
        return LibraryVersion(declared, entry, label)


@dataclass
class IndexUpstream:
    """The releases of a `pypi` pin's project, as a source of candidates."""

    fetcher: Fetcher
    old: LibraryVersion  # the pin as it is
    follow: str  # the pin's `follow`: a glob for version numbers, or empty
    notes: list[str] = field(default_factory=list)

    def named(self, ref: str) -> LibraryVersion:
        """Return the release that VERSION or NAME==VERSION names."""
        project, _, number = ref.rpartition("==")
        if not project or canonicalize_name(project) == canonicalize_name(self._project):
            project = self._project
        release = f"{project}=={number.removeprefix('v')}"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*==[A-Za-z0-9][\w.+!-]*", release):
            raise InputError(f"{ref!r} is not a version, and this is a `pypi` pin")
        if release == self.old.point:
            return self.old
        source = replace(self.old.source, location=release)
        return LibraryVersion(source, self.fetcher.resolve(source))

    def followed(self, *, tags: bool) -> LibraryVersion:
        """Return the newest release that the pin follows, or the pin's own if none is newer.

        `tags` makes no difference to releases.
        """
        number = newest(self._released, self.follow, self._old_number)
        if not number:
            message = f"no release of {self._project} matches {self.follow!r}"
            raise InputError(f"{self._where}: {message}", hint="change `follow`")
        return self.named(number) if is_newer(number, self._old_number) else self.old

    def pinned_by(self, pin: EnginePin) -> LibraryVersion:
        """Return the release that an engine pins."""
        if pin.kind != "pypi":
            message = f"the engine pins {pin.ref} of a repository ({pin.place}), not a release"
            raise InputError(message, hint="bump a `commit` or `ref` pin from it")
        return self.named(pin.ref)

    def range_to(self, new: LibraryVersion) -> VersionRange:
        """Return the releases from the pin to `new`. Raise InputError if `new` is not later."""
        project, _, new_number = new.point.partition("==")
        if project != self._project or not is_newer(new_number, self._old_number):
            raise InputError(f"{new.point} does not come after {self.old.point}")
        between = [
            f"{project}=={number}"
            for number in self._released
            if is_newer(new_number, number) and self._could_move_to(number)
        ]
        points = [self.old.point, *between, new.point]
        return ReleaseRange(self.fetcher, new.source, points, known=[self.old, new])

    def version_at(self, point: str, candidate: LibraryVersion) -> LibraryVersion:
        """Return a release on the way to the candidate."""
        return self.named(point)

    def _could_move_to(self, number: str) -> bool:
        """Return whether following would have taken a release, had it been the only new one."""
        old = self._old_number
        return is_newer(number, old) and newest([number, old], self.follow, old) == number

    @property
    def _project(self) -> str:
        return self.old.point.partition("==")[0]

    @property
    def _old_number(self) -> str:
        return self.old.point.partition("==")[2]

    @property
    def _where(self) -> str:
        return self.old.source.where

    @cached_property
    def _released(self) -> list[str]:
        """Return the project's version numbers on the index, oldest first."""
        # Imported here because its HTTP stack is slow to load, and a git pin never needs it.
        from kmatrix.sources import index

        return [str(version) for version in index.versions(self._project, self._where)]


Upstream = GitUpstream | IndexUpstream
