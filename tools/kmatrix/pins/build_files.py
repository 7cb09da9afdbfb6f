"""Read each of a tree's build files with the reader for its kind."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.pins import cmake, declared, dockerfile, syntax
from kmatrix.pins.discovery import FileFinder
from kmatrix.pins.known import KnownLibrary, name_pattern, normalised, pin_pattern
from kmatrix.pins.model import UnreadFile
from kmatrix.pins.shell import Shell
from kmatrix.pins.text import LocatedText
from kmatrix.pins.uses import PinUse
from kmatrix.pins.variables import Variables


@dataclass(frozen=True)
class BuildFile:
    """A build file, with what it fetches and the variables that it sets."""

    kind: str
    text: LocatedText
    uses: list[PinUse]
    variables: Variables


def read_build_files(
    root: Path, libraries: Sequence[KnownLibrary], skip: Sequence[str] = ()
) -> tuple[dict[str, BuildFile], list[UnreadFile]]:
    """Read the build files under `root` that mention one of `libraries`, by relative path.

    Also return the files that may hold a pin and were not read in full.
    """
    finder = FileFinder(root, name_pattern(libraries), skip)
    found = list(finder.find())
    unread = finder.unread
    reader = _BuildFileReader(found, libraries)
    files = {}
    for name, kind, text in found:
        try:
            uses, variables = reader.read(kind, text)
            error = syntax.first_error(name, kind, text, pin_pattern(libraries))
        except RecursionError:
            raise InputError(f"{name}: nested too deeply to be read") from None
        files[name] = BuildFile(kind, text, uses, variables)
        if error:
            unread.append(UnreadFile(name, f"it does not parse: {error}"))
    return files, unread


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
