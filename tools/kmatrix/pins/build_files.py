"""Find a tree's build files, and read each with the reader for its kind."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.pins import cmake, declared, dockerfile
from kmatrix.pins.known import KnownLibrary, name_pattern, normalised
from kmatrix.pins.shell import Shell
from kmatrix.pins.text import LocatedText
from kmatrix.pins.uses import PinUse
from kmatrix.pins.variables import Variables
from kmatrix.sources import folder

_MAX_FILE_BYTES = 2_000_000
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
_INSTALLED_PACKAGES = re.compile(r"(^|/)(site-packages|node_modules)/")
_BYTE_ORDER_MARK = r"^\xef\xbb\xbf"


@dataclass(frozen=True)
class BuildFile:
    """A build file, with what it fetches and the variables that it sets."""

    kind: str
    text: LocatedText
    uses: list[PinUse]
    variables: Variables


def read_build_files(root: Path, libraries: Sequence[KnownLibrary]) -> dict[str, BuildFile]:
    """Read the build files under `root` that mention one of `libraries`, by relative path."""
    found = list(_find(root, name_pattern(libraries)))
    reader = _BuildFileReader(found, libraries)
    files = {}
    for name, kind, text in found:
        try:
            uses, variables = reader.read(kind, text)
        except RecursionError:
            raise InputError(f"{name}: nested too deeply to be read") from None
        files[name] = BuildFile(kind, text, uses, variables)
    return files


def _find(root: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, str, LocatedText]]:
    """Yield the path, the kind and the text of each build file that matches `wanted`."""
    for name in folder.files(root):
        match = _KIND.fullmatch(name)
        kind = str(match.lastgroup) if match else "ignored"
        if kind == "ignored" or _INSTALLED_PACKAGES.search(name):
            continue
        path = root / name
        if path.is_symlink() or path.stat().st_size > _MAX_FILE_BYTES:
            continue
        # In Latin-1 each byte is one character, so a position in the text is one in the file.
        content = path.read_bytes().decode("latin-1")
        if kind == "no_extension":
            if not re.match(r"#!.*\b(ba)?sh\b", content):
                continue
            kind = "shell"
        is_binary = "\0" in content
        if not is_binary and wanted.search(content.lower()):
            yield name, kind, LocatedText.of(content, name).blanked(_BYTE_ORDER_MARK)


class _BuildFileReader:
    """Reads one file at a time, and lets it see the other files that it may call or include."""

    def __init__(
        self, files: Sequence[tuple[str, str, LocatedText]], libraries: Sequence[KnownLibrary]
    ) -> None:
        self._library_names = {name for library in libraries for name in library.names}
        self._scripts = {name: text for name, kind, text in files if kind == "shell"}
        self._cmake_variables = Variables()
        for _, kind, text in files:
            if kind == "cmake":
                _, variables = cmake.read(text, Variables())
                self._cmake_variables.values |= variables.values

    def read(self, kind: str, text: LocatedText) -> tuple[list[PinUse], Variables]:
        """Return what a file fetches, and the variables that it sets."""
        match kind:
            case "dockerfile":
                return dockerfile.read(text, self._find_script)
            case "shell":
                shell = Shell(self._find_script)
                shell.run_file(text)
                return shell.uses(), shell.variables
            case "cmake":
                return cmake.read(text, self._cmake_variables)
            case "json":
                return declared.read_json(text, self._is_library)
            case "bake":
                return [], declared.read_bake(text)
            case "project":
                return list(declared.read_project(text)), Variables()
            case "metadata":
                return list(declared.read_metadata(text)), Variables()
            case _:
                return list(declared.read_requirements(text)), Variables()

    def _is_library(self, name: str) -> bool:
        return normalised(name) in self._library_names

    def _find_script(self, path: str) -> LocatedText | None:
        """Return the tree's script that a word of a command most likely means, if any.

        A script is often copied elsewhere before it runs, so only its name has to match. Of several
        with that name, the one whose path ends most like `path` wins.
        """
        if "/" not in path and "." not in path:
            return None  # a program on PATH, or a plain word
        name = posixpath.basename(path)
        candidates = [script for script in self._scripts if posixpath.basename(script) == name]
        if not candidates:
            return None

        def common_suffix_length(script: str) -> int:
            return len(posixpath.commonprefix([script[::-1], path[::-1]]))

        return self._scripts[max(candidates, key=common_suffix_length)]
