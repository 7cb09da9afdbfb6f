"""A commit's files with no checkout: each is fetched when it is first read."""

import io
import os
import posixpath
from collections.abc import Collection, Iterable
from functools import cached_property

from kmatrix.sources.git import OFFLINE, SUBMODULE, GitRepository

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_FILES, _LINK = ("100644", "100755", "100664"), "120000"


class Snapshot:
    """It has no submodule's files. A link stands for the file that it names, if there is one."""

    def __init__(self, source: "Snapshots", blobs: dict[str, str], has_submodules: bool) -> None:
        self._source, self._blobs = source, blobs
        self.has_submodules = has_submodules
        self.asked: set[str] = set()

    @property
    def names(self) -> Collection[str]:
        return self._blobs.keys()

    def read(self, names: Collection[str]) -> dict[str, bytes]:
        self.asked.update(names)
        loaded = self._source.loaded
        if lacking := [name for name in names if self._blobs[name] not in loaded]:
            # A request costs far more than a file, and one file's reader soon wants its like.
            kinds = set(map(_kind, lacking)) if len(names) == 1 else set()
            self.load([*lacking, *(name for name in self._blobs if kinds and _kind(name) in kinds)])
        return {name: loaded[self._blobs[name]] for name in names}

    def load(self, names: Iterable[str]) -> None:
        self._source.load({self._blobs[name] for name in names if name in self._blobs})


def _kind(name: str) -> tuple[str, str]:
    return name.partition("/")[0] if "/" in name else "", name.rpartition(".")[2]


class Snapshots:
    """Of one repository. A file that several commits share is read once."""

    def __init__(self, repository: GitRepository) -> None:
        self._repository = repository
        self.loaded: dict[str, bytes] = {}
        self._commit = _EMPTY_TREE
        self._entries: dict[str, tuple[str, str]] = {}  # each path's mode and object
        self._last: Snapshot | None = None

    def at(self, commit: str) -> Snapshot:
        listed = self._git("diff-tree", "-r", "-z", "--raw", "--no-renames", self._commit, commit)
        fields = os.fsdecode(listed).split("\0")
        for details, path in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, blob, _ = details.split()
            self._entries[path] = mode, blob
        self._commit = commit
        entries = self._entries.items()
        blobs = {path: blob for path, (mode, blob) in entries if mode in _FILES}
        links = {path: blob for path, (mode, blob) in entries if mode == _LINK}
        self.load(set(links.values()))
        for path, blob in links.items():
            target = posixpath.join(posixpath.dirname(path), os.fsdecode(self.loaded[blob]))
            if linked := blobs.get(posixpath.normpath(target)):
                blobs[path] = linked
        snapshot = Snapshot(self, blobs, any(mode == SUBMODULE for _, (mode, _) in entries))
        snapshot.load(self._last.asked if self._last else ())
        self._last = snapshot
        return snapshot

    def load(self, blobs: set[str]) -> None:
        if not (blobs := blobs - self.loaded.keys()):
            return
        if missing := blobs - self._held:
            with self._repository.locked():
                self._repository.fetch_blobs(missing)
        stream = io.BytesIO(self._git("cat-file", "--batch", stdin="\n".join(blobs)))
        while header := stream.readline().decode().split():
            self.loaded[header[0]] = stream.read(int(header[2]) + 1)[:-1]

    @cached_property
    def _held(self) -> set[str]:
        """Listed once: asking git for an object that it lacks is slow, or fetches that alone."""
        every = ("--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        return set(self._git("cat-file", *every).decode().split())

    def _git(self, *arguments: str, stdin: str = "") -> bytes:
        done = self._repository.git(*arguments, env=OFFLINE, stdin=stdin.encode())
        if not done.ok:
            raise self._repository.damaged(done)
        return done.stdout
