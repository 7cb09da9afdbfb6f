"""Find the build files of a tree and open them, or say why one cannot be read."""

import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.pins.constants import constants_in
from kmatrix.pins.model import UnreadFile
from kmatrix.pins.text import EMPTY, LocatedText
from kmatrix.sources import folder
from kmatrix.sources.git import git_in

SHELL_NAME = r"(?:ba|da|a|z|m?k)?sh"
_SHELL_SHEBANG = re.compile(rf"#!.*\b{SHELL_NAME}\b")
_MAX_PARSED_BYTES = 2_000_000
_MAX_SEARCHED_BYTES = 64_000_000  # up to this size, a file can still prove to mention no library
# The kind of a file, by its path. The first that matches wins, so Dockerfile.md is ignored.
_PATHS_BY_KIND = {
    "workflow": r"(.*/)?(\.github/workflows/[^/]+|action)\.ya?ml",
    "ignored": r".*\.(md|rst|patch|diff|orig|rej|bak|dockerignore|ya?ml|png|jpe?g|gif|svg|pdf)",
    "shell": r".*\.(sh|bash|dash|ash|zsh|ksh|env|sbatch|slurm)",
    "cmake": r".*(CMakeLists\.txt|\.cmake)",
    "json": r".*(\.json|Pipfile\.lock)",
    "lock": r"(.*/)?((uv|poetry|pdm)\.lock|pylock(\.[\w-]+)?\.toml)",
    "bake": r".*\.hcl",
    "project": r"(.*/)?(setup\.py|[^/]*pyproject[^/]*\.toml)",
    "metadata": r"(.*/)?(METADATA|PKG-INFO)",
    "requirements": r".*(requirements|constraints|requires).*\.(txt|in|lock)",
    "dockerfile": r"(.*[/.])?(Docker|Container)file([._-][^/]*)?(?<!\.py)",
    # A test's constants are its samples.
    "python": r"(?!(.*/)?test_[^/]*$).*\.py",
    "no_extension": r"(.*/)?[^./]+",
}
_KIND = re.compile(
    "|".join(f"(?P<{kind}>{paths})" for kind, paths in _PATHS_BY_KIND.items()), re.IGNORECASE
)
_SUBMODULES = "git submodules"
_LONE_VERSION = re.compile(r"\s*([0-9a-f]{7,40}|v?\d+\.\d[\w.+]*)\s*")
# The kinds of file that often hold a pin, and that there is no reader for.
_PATHS_BY_UNREAD_KIND = {
    "Bazel": r".*(\.bzl|\.bazel)|(.*/)?WORKSPACE",
    _SUBMODULES: r"(.*/)?\.gitmodules",
    "INI": r".*\.(cfg|ini)",
    "Jenkins": r".*\.groovy|(.*/)?Jenkinsfile[^/]*",
    "Make": r".*\.(mk|just)|(.*/)?(GNUmakefile|[Mm]akefile|[Jj]ustfile)(\.\w+)?",
    "Nix": r".*\.nix|(.*/)?flake\.lock",
    "notebook": r".*\.ipynb",
    "PowerShell or batch": r".*\.(ps1|bat|cmd)",
    "template": r".*\.(j2|jinja2?|template|tmpl)",
    "text": r".*\.(txt|list|conf|properties|pin|commit|sha|ref|version)",
    "TOML": r".*\.toml|(.*/)?Pipfile",
    "YAML": r".*\.ya?ml|(.*/)?pixi\.lock",
}
# An .egg-info is what a build left behind, and only repeats the project's own files.
_NOT_THE_ENGINES = re.compile(
    r"(^|/)(site-packages|node_modules|\.git|\.nox|\.venv|[^/]+\.egg-info)(/|$)"
)


def as_utf8(content: bytes) -> tuple[bytes, str]:
    """Return a file's content in UTF-8 with no byte order mark, and the encoding that it had.

    Bytes that are not valid in a UTF-8 file stay as they are.
    """
    encoding = json.detect_encoding(content)  # it knows UTF-8, -16 and -32, for any text
    return content.decode(encoding, "surrogateescape").encode(errors="surrogateescape"), encoding


@dataclass(frozen=True, eq=False)
class TreeFile:
    """A file that was opened. If there is an obstacle to reading it, its text is empty."""

    name: str
    is_wanted: bool  # it mentions a library, or we cannot tell that it does not
    text: LocatedText = EMPTY
    obstacle: str = ""


@dataclass
class FileFinder:
    """Looks through one tree. The folders that it has to pass over collect in `unread`."""

    root: Path
    wanted: re.Pattern[str]  # matches the lower-case text of a file that mentions a library
    skip: Sequence[str] = ()  # globs of the paths that the user has ruled out
    unread: list[UnreadFile] = field(default_factory=list)
    _opened: dict[Path, TreeFile | None] = field(default_factory=dict)

    def names(self) -> list[str]:
        """Return the path of every file in the tree, whatever its kind."""
        self._note_closed_folders()
        return list(self._names())

    def build_files(self, names: Iterable[str]) -> Iterator[tuple[TreeFile, str]]:
        """Yield each file whose name or first line shows it to be a build file, with its kind."""
        seen: set[TreeFile] = set()
        for name in names:
            kind = _kind_of(name)
            if kind == "no_extension":
                kind = "shell" if self.is_script(name) else "ignored"
            elif kind == "python" and not self._has_wanted_constant(name):
                kind = "ignored"
            file = None if kind == "ignored" else self.open(name)
            # JSON and metadata use no other file, so only what they say themselves can count.
            if file and file not in seen and (file.is_wanted or kind not in ("json", "metadata")):
                seen.add(file)
                yield file, kind

    def kinds_passed_over(self, names: Iterable[str], pin: re.Pattern[str]) -> dict[str, list[str]]:
        """Return the files that have no reader and that seem to hold a `pin`, by their kind."""
        found: dict[str, list[str]] = {}
        for name in names:
            if _kind_of(name) not in ("ignored", "no_extension"):
                continue
            for kind, paths in _PATHS_BY_UNREAD_KIND.items():
                if re.fullmatch(paths, name) and self._seems_to_pin(name, kind, pin):
                    found.setdefault(kind, []).append(name)
        return found

    def _seems_to_pin(self, name: str, kind: str, pin: re.Pattern[str]) -> bool:
        file = self.open(name)
        if not file:
            return False
        text = file.text.value.lower()
        if _LONE_VERSION.fullmatch(text):  # such as pins/triton.txt, with only a commit in it
            return bool(self.wanted.search(name.lower()))
        # A submodule's version is in no file, so there the library's name is enough.
        return file.is_wanted and (kind == _SUBMODULES or bool(pin.search(text)))

    def _has_wanted_constant(self, name: str) -> bool:
        """Return whether a Python file has a constant that mentions a library.

        Most of an engine's files mention one somewhere, and to read them all would take long.
        """
        path = self.root / name
        try:
            if not path.is_file() or path.stat().st_size > _MAX_PARSED_BYTES:
                return False
            code = path.read_text("utf-8-sig", "replace")
        except OSError:  # it is the engine's code, on which `check` reports
            return False
        return bool(self.wanted.search(constants_in(code).lower()))

    def open(self, name: str) -> TreeFile | None:
        """Return a file, or None for a device or a pipe. One with several paths keeps the first."""
        path = Path(os.path.realpath(self.root / name))
        if path in self._opened:
            return self._opened[path]
        try:
            file = self._read(name, path)
        except OSError as error:
            file = TreeFile(name, True, obstacle=f"it cannot be opened: {error.strerror}")
        except UnicodeError:
            obstacle = "it is not valid text in the encoding that it starts in"
            file = TreeFile(name, True, obstacle=obstacle)
        if not file or (file.is_wanted and file.obstacle):  # each of its paths is named
            return file
        return self._opened.setdefault(path, file)

    def is_script(self, name: str, *, is_run: bool = False) -> bool:
        """Return whether a file is a shell script. If it `is_run`, text with no `#!` is one too."""
        kind, path = _kind_of(name), self.root / name
        if kind == "shell":
            return True
        try:
            if not path.is_file():
                return False
            with path.open("rb") as file:
                content = file.read(512)
        except OSError:  # it may be one, and `open` gives the cause
            return is_run or kind == "no_extension"
        start = content.decode(json.detect_encoding(content), "ignore")
        if start.startswith("#!"):
            return bool(_SHELL_SHEBANG.match(start))
        return is_run and "\0" not in start and not name.endswith(".py")

    def _names(self) -> Iterator[str]:
        """Yield the tree's files, and after them its links to files and its linked folders' files.

        A link counts although its target is in the tree, because a file's path decides its kind.
        """
        names = [name for name in self._listing() if not self.is_skipped(name)]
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
                links.extend(each for each in below if not self.is_skipped(each))

    def _listing(self) -> list[str]:
        """Return the tree's files and links, as far as its folders can be listed."""
        try:
            return folder.files(self.root)
        except InputError:
            if not self.unread:
                raise
        # The closed folders are noted, so the result is not green. Show the pins beside them.
        paths = (Path(parent, name) for parent, _, names in os.walk(self.root) for name in names)
        return sorted(path.relative_to(self.root).as_posix() for path in paths)

    def _leads_back(self, link: str, target: Path) -> bool:
        return (self.root / link).parent.resolve().is_relative_to(target)

    def _is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.root.resolve())

    def is_skipped(self, name: str) -> bool:
        """Return whether the user has ruled out a path, or it is not the engine's own."""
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
            folders[:] = [name for name in folders if not self.is_skipped(str(start / name))]

    def _read(self, name: str, path: Path) -> TreeFile | None:
        if path.exists() and not path.is_file():  # a link to a device or a pipe holds no pin
            return None
        size = path.stat().st_size
        if size > _MAX_SEARCHED_BYTES:
            obstacle = f"it is larger than {_MAX_SEARCHED_BYTES // 10**6} MB"
            return TreeFile(name, True, obstacle=obstacle)
        # In Latin-1 each byte is one character, so a position in the text is one in the bytes.
        content = as_utf8(path.read_bytes())[0].decode("latin-1")
        # Without its NULs, text in an encoding that was not recognised still shows its names.
        is_wanted = bool(self.wanted.search(content.lower().replace("\0", "")))
        if name.startswith("../"):  # `sync` must never write outside the tree
            obstacle = "it is outside the tree"
        elif not self._is_inside(path):
            obstacle = "it is a link to a file outside the tree"
        elif size > _MAX_PARSED_BYTES and _kind_of(name) != "lock":  # those are quick to read
            obstacle = f"it is larger than {_MAX_PARSED_BYTES // 10**6} MB"
        elif "\0" in content:
            obstacle = "it has NUL bytes, so it is not text in UTF-8, UTF-16 or UTF-32"
        elif "\r" in content.rstrip() and "\n" not in content.rstrip():
            obstacle = "its lines end in a bare carriage return"
        else:
            return TreeFile(name, is_wanted, LocatedText.of(content, name))
        return TreeFile(name, is_wanted, obstacle=obstacle)


def _kind_of(name: str) -> str:
    match = _KIND.fullmatch(name)
    return str(match.lastgroup) if match else "ignored"
