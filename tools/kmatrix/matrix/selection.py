"""Which cells a command line means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.cells import Cell, Matrix, libraries_of
from kmatrix.matrix.source import Source


@dataclass(frozen=True)
class Selection:
    globs: Sequence[str] = ()
    platform: str | None = None
    everything: bool = False  # with no glob: every cell, not the matrix's `default`
    trials: Sequence[str] = ()  # NAME=SOURCE

    def apply(self, matrix: Matrix) -> list[Cell]:
        cells = list(matrix.cells)
        for trial in self.trials:
            cells = _try_source(cells, trial)
        on_platform = [cell for cell in cells if self.platform in (None, cell.base.platform)]
        for glob in self.globs:
            if not _matching(on_platform, [glob]):
                raise _no_match(matrix, glob, self.platform)
        if self.globs:
            chosen = _matching(on_platform, self.globs)
        elif self.everything:
            chosen = on_platform
        elif self.trials:
            chosen = [cell for cell in on_platform if cell.trial]
        else:
            chosen = _matching(on_platform, default_globs(matrix))
        if not chosen:
            which = f"{self.platform} cell" if self.platform else "cell"
            hint = "name cells, or pass --all" if on_platform else "add a base and a pin"
            raise InputError(f"{matrix.path}: no {which} is selected", hint=hint)
        tried = {library.source_name for library in libraries_of(cells) if library.trial}
        if idle := tried - {library.source_name for library in libraries_of(chosen)}:
            raise InputError(f"--pin: no selected cell uses the pin {min(idle)}")
        return chosen


def _matching(cells: Sequence[Cell], globs: Sequence[str]) -> list[Cell]:
    return [cell for cell in cells if any(fnmatchcase(cell.id, glob) for glob in globs)]


def default_globs(matrix: Matrix) -> Sequence[str]:
    names = [cell.id for cell in matrix.cells] + list(matrix.excluded)
    for index, glob in enumerate(matrix.file.default):
        if not any(fnmatchcase(name, glob) for name in names):
            message = f"default: no cell matches {glob!r}"
            raise matrix.document.error(("default", index), message, suggest(glob, names))
    return matrix.file.default or ["*"]


def _no_match(matrix: Matrix, glob: str, platform: str | None) -> InputError:
    for name, reason in matrix.excluded.items():
        if fnmatchcase(name, glob):
            return InputError(f"{matrix.path} excludes {name}: {reason}")
    if _matching(matrix.cells, [glob]):
        return InputError(f"no {platform} cell matches {glob!r}", hint="it is for another platform")
    hint = suggest(glob, (cell.id for cell in matrix.cells))
    return InputError(f"no cell of {matrix.path} matches {glob!r}", hint=hint)


def _distribution(source: Source) -> str:
    """Return the project that a release or a wheel belongs to, spelt as in a wheel's name."""
    if source.kind == "pypi":
        return re.sub(r"[-_.]+", "_", source.location.partition("==")[0]).lower()
    name = re.split(r"[?#]", source.location)[0].rpartition("/")[2]
    return name.partition("-")[0].lower() if name.endswith(".whl") else ""


def _try_source(cells: list[Cell], trial: str) -> list[Cell]:
    name, _, text = trial.partition("=")
    if not text or text.startswith("="):
        raise InputError(f"--pin {trial}: expected NAME=SOURCE", hint="such as --pin vllm=../aiter")
    libraries = {library.source_name: library for library in libraries_of(cells)}
    named = [key for key, library in libraries.items() if name in (library.pin_name, key)]
    if len(named) != 1:
        problem = "several libraries have" if named else "no library has"
        hint = suggest(name, named or libraries)
        raise InputError(f"--pin: {problem} a pin {name!r}", hint=hint)
    source = Source.parse(text)
    library = libraries[named[0]]
    if library.source.patches and source.location.partition("#")[0].endswith(".whl"):
        raise InputError(f"--pin: {name} has patches, and a wheel cannot be patched")
    reverts = library.source.reverts if source.kind == "git" else ()
    kind = "sdist" if library.source.patches and source.kind == "pypi" else ""
    patched = replace(source, patches=library.source.patches, reverts=reverts, format=kind)
    if library.source.vendored and _distribution(source) == _distribution(library.source):
        kind = "wheel" if source.kind == "pypi" else ""
        patched = replace(source, vendored=library.source.vendored, format=kind)
    tried = replace(library, source=patched, trial=True)
    return [cell.with_library(tried) for cell in cells]
