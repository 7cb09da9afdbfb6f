"""Take a snapshot of those files in a build context that the user's Dockerfile copies or mounts."""

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.sources.local_files import LocalSnapshot, changed_meanwhile
from kmatrix.sources.local_sources import checked_out
from kmatrix.store import digest

_LEFT_OUT = ("__pycache__", ".kmatrix-bake")
_GLOB_PART = re.compile(r"\*\*/?|\\.|\[[^\]]+\]|.")


class PathPattern:
    """A pattern as COPY and .dockerignore write it. It also matches all that is below a match."""

    def __init__(self, written: str) -> None:
        self.text = posixpath.normpath(f"/{written}").lstrip("/")
        self.fixed_start = re.split(r"[*?\[\\]", self.text)[0]
        expression = "".join(map(_as_regex, _GLOB_PART.findall(self.text)))
        try:
            self._regex = re.compile(f"(?s){expression}(/.*)?" if self.text else "(?s).*")
        except re.error as error:
            raise InputError(f"{written!r} is not a pattern of paths: {error.msg}") from error

    def matches(self, name: str) -> bool:
        """Return whether it matches a relative path, or a folder above that."""
        return bool(self._regex.fullmatch(name))

    def may_match_below(self, folder: str) -> bool:
        """Return whether it is worth looking into a folder."""
        inside = f"{folder}/"
        is_deep_enough = "**" in self.text or self.text.count("/") >= inside.count("/")
        agrees = inside.startswith(self.fixed_start) or self.fixed_start.startswith(inside)
        return self.matches(folder) or (agrees and is_deep_enough)


def _as_regex(part: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    is_class = len(part) > 2 and part.startswith("[")
    return wildcards.get(part) or (part if is_class else re.escape(part[-1]))


class IgnoreFile:
    """The rules of a .dockerignore. The last one that matches a path decides."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines() if not line.startswith("#")]
        rules = [(line.startswith("!"), line.removeprefix("!").strip()) for line in lines]
        patterns = [(is_exception, PathPattern(line)) for is_exception, line in rules]
        self._rules = [(is_exception, each) for is_exception, each in patterns if each.text]

    def ignores(self, name: str) -> bool:
        """Return whether Docker leaves a path out of the context."""
        matching = [is_exception for is_exception, each in self._rules if each.matches(name)]
        return bool(matching) and not matching[-1]

    def ignores_all_below(self, folder: str) -> bool:
        """Return whether a folder is ignored, and no exception can bring back a part of it."""
        exceptions = (pattern for is_exception, pattern in self._rules if is_exception)
        return self.ignores(folder) and not any(each.may_match_below(folder) for each in exceptions)


@dataclass(frozen=True)
class UserContext:
    """The part of a context that a build reads. The build is given this part and no more.

    A whole .git folder counts by its commit and that commit's `git describe`, because its bytes
    change with every fetch and differ between two clones.
    """

    root: Path
    snapshot: LocalSnapshot
    checkouts: dict[str, dict[str, str]]  # the state of each .git folder, by its relative path

    @classmethod
    def take(
        cls, root: Path, sources: Iterable[str], ignored: IgnoreFile, skip: Callable[[str], bool]
    ) -> "UserContext":
        """Hash the files that the `sources` of COPY, ADD and mounts name, less those to `skip`."""
        # A variable may stand for anything, so all of the folder before it counts.
        pending = {re.sub(r"[^/]*\$.*", "", source) for source in sources}
        seen: set[str] = set()
        names: set[str] = set()
        while pending:
            seen |= pending
            patterns = [PathPattern(source) for source in pending]
            found = set(_walk(root, "", patterns, ignored, skip)) - names
            names |= found
            # Docker follows a link that leads to a source, so its target is needed too.
            links = (name for name in found if (root / name).is_symlink())
            pending = {_target_of(root, name) for name in links} - seen
        repositories = {name for name in names if _is_repository(root, name)}
        paths = {name: f"{root}/{name}" for name in sorted(names - repositories)}
        checkouts = {name: checked_out((root / name).parent) for name in repositories}
        return cls(root, LocalSnapshot.take(paths, keep_modes=True), checkouts)

    @property
    def key(self) -> str:
        """Return a hash of the context's content."""
        return digest([self.snapshot.key, self.checkouts]) if self.checkouts else self.snapshot.key

    def copy_to(self, target: Path) -> None:
        """Write the context into a folder. Raise MachineError if any of it has changed since."""
        self.snapshot.copy_to(target)
        for name, state in self.checkouts.items():
            sockets = shutil.ignore_patterns("*.ipc")  # of git's file system monitor
            shutil.copytree(self.root / name, target / name, symlinks=True, ignore=sockets)
            if checked_out((self.root / name).parent) != state:
                raise changed_meanwhile(self.root / name)


def _walk(
    root: Path,
    folder: str,
    patterns: list[PathPattern],
    ignored: IgnoreFile,
    skip: Callable[[str], bool],
) -> Iterator[str]:
    """Yield the files, links, empty folders and .git folders below `folder` that are needed."""
    try:
        entries = list(os.scandir(root / folder))
    except OSError as error:
        raise InputError(f"{root / folder}: cannot be read: {error.strerror}") from error
    for entry in entries:
        name = posixpath.join(folder, entry.name)
        if not any(pattern.may_match_below(name) for pattern in patterns):
            continue
        if entry.name in _LEFT_OUT or skip(entry.path):
            continue
        is_seen = not ignored.ignores(name)
        is_named = is_seen and any(pattern.matches(name) for pattern in patterns)
        if entry.is_symlink():
            if is_named or (is_seen and entry.is_dir()):  # a source may lie behind it
                yield name
        elif not entry.is_dir():
            if is_named and entry.is_file():
                yield name
        elif is_named and entry.name == ".git":
            yield name
        elif not ignored.ignores_all_below(name):
            inside = list(_walk(root, name, patterns, ignored, skip))
            yield from inside or ([name] if is_named else [])


def _target_of(root: Path, link: str) -> str:
    """Return a pattern for a link's target. To Docker, the context is the root of all paths."""
    target = Path("/", link).parent / (root / link).readlink()
    return re.sub(r"[*?\[\\]", r"\\\g<0>", posixpath.normpath(target))


def _is_repository(root: Path, name: str) -> bool:
    path = root / name
    return path.name == ".git" and path.is_dir() and not path.is_symlink()
