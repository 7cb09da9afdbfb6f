"""Find the build files of a tree that mention a library, and name those that cannot be read."""

import json
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from kmatrix.pins.model import UnreadFile
from kmatrix.pins.text import LocatedText
from kmatrix.sources import folder
from kmatrix.sources.git import git_in

_MAX_PARSED_BYTES = 2_000_000
_MAX_SEARCHED_BYTES = 64_000_000  # up to this size, a file can still prove to mention no library
# The kind of a file, by its path. The first that matches wins, so Dockerfile.md is ignored.
_PATHS_BY_KIND = {
    "ignored": r".*\.(md|rst|patch|diff|orig|rej|bak|dockerignore|ya?ml)",
    "shell": r".*\.(sh|bash|env|sbatch|slurm)",
    "cmake": r".*(CMakeLists\.txt|\.cmake)",
    "json": r".*\.json",
    "bake": r".*\.hcl",
    "project": r"(.*/)?(setup\.py|[^/]*pyproject[^/]*\.toml)",
    "metadata": r"(.*/)?(METADATA|PKG-INFO)",
    "requirements": r".*(requirements|constraints|requires).*\.(txt|in|lock)",
    "dockerfile": r"(.*[/.])?(Docker|Container)file([._-][^/]*)?(?<!\.py)",
    "no_extension": r"(.*/)?[^./]+",
}
_KIND = re.compile(
    "|".join(f"(?P<{kind}>{paths})" for kind, paths in _PATHS_BY_KIND.items()), re.IGNORECASE
)
_NOT_THE_ENGINES = re.compile(r"(^|/)(site-packages|node_modules|\.git|\.nox|\.venv)(/|$)")


def as_utf8(content: bytes) -> tuple[bytes, str]:
    """Return a file's content in UTF-8 with no byte order mark, and the encoding that it had.

    Bytes that are not valid in a UTF-8 file stay as they are.
    """
    encoding = json.detect_encoding(content)  # it knows UTF-8, -16 and -32, for any text
    return content.decode(encoding, "surrogateescape").encode(errors="surrogateescape"), encoding


@dataclass
class FileFinder:
    """Looks through one tree. What it has to pass over collects in `unread`."""

    root: Path
    wanted: re.Pattern[str]  # matches the lower-case text of a file that is worth parsing
    skip: Sequence[str] = ()  # globs of the paths that the user has ruled out
    unread: list[UnreadFile] = field(default_factory=list)

    def find(self) -> Iterator[tuple[str, str, LocatedText]]:
        """Yield the path, the kind and the text of each build file that matches `wanted`."""
        self._note_closed_folders()
        seen: set[Path] = set()  # a file that has several paths is read under the first
        for name in self._names():
            kind = _kind_of(name)
            if kind == "ignored":
                continue
            path = Path(os.path.realpath(self.root / name))
            if path in seen:
                continue
            try:
                text = self._read(name, kind, path)
            except OSError as error:
                self._note(name, f"it cannot be opened: {error.strerror}")
            except UnicodeError:
                self._note(name, "it is not valid text in the encoding that it starts in")
            else:
                if text:
                    seen.add(path)
                    yield name, "shell" if kind == "no_extension" else kind, text

    def _names(self) -> Iterator[str]:
        """Yield the tree's files, and after them its links to files and its linked folders' files.

        A link counts although its target is in the tree, because a file's path decides its kind.
        """
        names = [name for name in folder.files(self.root) if not self._is_skipped(name)]
        links = deque(name for name in names if (self.root / name).is_symlink())
        link_names = set(links)
        yield from (name for name in names if name not in link_names)
        entered: set[Path] = set()
        while links:
            name = links.popleft()
            target = Path(os.path.realpath(self.root / name))
            # Unlike Path's methods, these two do not raise for a target that we may not reach.
            is_folder, exists = os.path.isdir(target), os.path.exists(target)  # noqa: PTH110, PTH112
            if not is_folder:
                if exists or _kind_of(name) != "no_extension":
                    yield name
            elif not self._is_inside(target):
                self._note(name, "it is a link to a folder outside the tree")
            elif target not in entered and not self._leads_back(name, target):
                entered.add(target)
                below = (f"{name}/{each}" for each in sorted(folder.walk(target)))
                links.extend(each for each in below if not self._is_skipped(each))

    def _leads_back(self, link: str, target: Path) -> bool:
        return (self.root / link).parent.resolve().is_relative_to(target)

    def _is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.root.resolve())

    def _is_skipped(self, name: str) -> bool:
        globs = (each for glob in self.skip for each in (glob, f"{glob.rstrip('/')}/*"))
        return bool(_NOT_THE_ENGINES.search(name)) or any(fnmatchcase(name, g) for g in globs)

    def _note(self, name: str, reason: str) -> None:
        self.unread.append(UnreadFile(name, reason))

    def _note_closed_folders(self) -> None:
        """Note the folders that we may not list, which a listing of files leaves out in silence."""

        def note(error: OSError) -> None:
            name = os.path.relpath(error.filename, self.root)
            above = {"GIT_CEILING_DIRECTORIES": None}  # the checkout may start above the tree
            if not git_in(self.root, "check-ignore", "--", name, env=above).ok:
                self._note(name, f"it cannot be listed: {error.strerror}")

        for parent, folders, _ in os.walk(self.root, onerror=note):
            start = Path(parent).relative_to(self.root)
            folders[:] = [name for name in folders if not self._is_skipped(str(start / name))]

    def _read(self, name: str, kind: str, path: Path) -> LocatedText | None:
        """Return the text of a file that is worth parsing, or else None."""
        if path.exists() and not path.is_file():  # a link to a device or a pipe holds no pin
            return None
        if kind == "no_extension" and not _is_shell_script(path):
            return None
        size = path.stat().st_size
        if size > _MAX_SEARCHED_BYTES:
            self._note(name, f"it is larger than {_MAX_SEARCHED_BYTES // 10**6} MB")
            return None
        # In Latin-1 each byte is one character, so a position in the text is one in the bytes.
        content = as_utf8(path.read_bytes())[0].decode("latin-1")
        # Without its NULs, text in an encoding that was not recognised still shows its names.
        if not self.wanted.search(content.lower().replace("\0", "")):
            return None
        if not self._is_inside(path):  # `sync` must never write there
            self._note(name, "it is a link to a file outside the tree")
        elif size > _MAX_PARSED_BYTES:
            self._note(name, f"it is larger than {_MAX_PARSED_BYTES // 10**6} MB")
        elif "\0" in content:
            self._note(name, "it has NUL bytes, so it is not text in UTF-8, UTF-16 or UTF-32")
        elif "\r" in content.rstrip() and "\n" not in content.rstrip():
            self._note(name, "its lines end in a bare carriage return")
        else:
            return LocatedText.of(content, name)
        return None


def _kind_of(name: str) -> str:
    match = _KIND.fullmatch(name)
    return str(match.lastgroup) if match else "ignored"


def _is_shell_script(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    return bool(re.match(r"#!.*\b(ba)?sh\b", start.decode(json.detect_encoding(start), "ignore")))
