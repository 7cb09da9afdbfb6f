"""Read a commit's files without a checkout, fetching each one when it is first needed."""

import io
import os
import posixpath
from collections.abc import Collection, Iterable
from functools import cached_property

from kmatrix.sources.git import OFFLINE, SUBMODULE, GitRepository

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_FILE_MODES = ("100644", "100755", "100664")
_LINK_MODE = "120000"


class CommitSnapshot:
    """The files of one commit, without those of its submodules.

    A symbolic link reads as the file that it points to, and is left out if there is none.
    """

    def __init__(self, snapshots: "Snapshots", blobs: dict[str, str], has_submodules: bool) -> None:
        self._snapshots = snapshots
        self._blobs = blobs  # each path's object id
        self.has_submodules = has_submodules
        self.requested: set[str] = set()

    @property
    def names(self) -> Collection[str]:
        """Return the paths of the commit's files."""
        return self._blobs.keys()

    def read(self, names: Collection[str]) -> dict[str, bytes]:
        """Return the contents of the named files."""
        self.requested.update(names)
        loaded = self._snapshots.loaded
        missing = [name for name in names if self._blobs[name] not in loaded]
        if missing:
            if len(names) == 1:
                # A request costs far more than a file, and a caller that reads one file at a
                # time soon wants similar ones.
                group = _fetch_group(missing[0])
                missing += [name for name in self._blobs if _fetch_group(name) == group]
            self.load(missing)
        return {name: loaded[self._blobs[name]] for name in names}

    def load(self, names: Iterable[str]) -> None:
        """Load those of the named files that exist, in one request."""
        self._snapshots.load({self._blobs[name] for name in names if name in self._blobs})


def _fetch_group(name: str) -> tuple[str, str]:
    """Return a file's top folder and extension. Files that share both are fetched together."""
    top_folder = name.partition("/")[0] if "/" in name else ""
    return top_folder, name.rpartition(".")[2]


class Snapshots:
    """Makes snapshots of one repository. A file that several commits share is read only once."""

    def __init__(self, repository: GitRepository) -> None:
        self._repository = repository
        self.loaded: dict[str, bytes] = {}
        self._commit = _EMPTY_TREE
        self._entries: dict[str, tuple[str, str]] = {}  # each path's mode and object
        self._last: CommitSnapshot | None = None

    def at(self, commit: str) -> CommitSnapshot:
        """Return a commit's snapshot, with the files that were read from the last one loaded."""
        # Update the previous commit's listing, so that only the differences are read.
        listed = self._git("diff-tree", "-r", "-z", "--raw", "--no-renames", self._commit, commit)
        fields = os.fsdecode(listed).split("\0")
        for details, path in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, blob, _ = details.split()
            self._entries[path] = mode, blob
        self._commit = commit
        entries = self._entries.items()
        blobs = {path: blob for path, (mode, blob) in entries if mode in _FILE_MODES}
        links = {path: blob for path, (mode, blob) in entries if mode == _LINK_MODE}
        self.load(set(links.values()))
        for path, blob in links.items():
            target = posixpath.join(posixpath.dirname(path), os.fsdecode(self.loaded[blob]))
            if linked := blobs.get(posixpath.normpath(target)):
                blobs[path] = linked
        snapshot = CommitSnapshot(self, blobs, any(mode == SUBMODULE for _, (mode, _) in entries))
        snapshot.load(self._last.requested if self._last else ())
        self._last = snapshot
        return snapshot

    def load(self, blobs: set[str]) -> None:
        """Read blobs into `loaded`, after fetching those that the clone lacks."""
        wanted = blobs - self.loaded.keys()
        if not wanted:
            return
        missing = wanted - self._local_objects
        if missing:
            with self._repository.locked():
                self._repository.fetch_blobs(missing)
        # For each blob, git prints a line "ID TYPE SIZE", the contents, and a newline.
        stream = io.BytesIO(self._git("cat-file", "--batch", stdin="\n".join(wanted)))
        while header := stream.readline():
            blob, _, size = header.decode().split()
            self.loaded[blob] = stream.read(int(size) + 1)[:-1]

    @cached_property
    def _local_objects(self) -> set[str]:
        """Return the ids of all objects in the clone.

        They are listed once, because asking git about a missing object is slow, or fetches it
        alone.
        """
        every = ("--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        return set(self._git("cat-file", *every).decode().split())

    def _git(self, *arguments: str, stdin: str = "") -> bytes:
        """Run git offline, and return its output."""
        done = self._repository.git(*arguments, env=OFFLINE, stdin=stdin.encode())
        if not done.ok:
            raise self._repository.damaged(done)
        return done.stdout
