"""From the command line's LIBRARY, --good and --bad to the commits between them."""

from dataclasses import replace
from pathlib import Path

from kmatrix.bisect.ranges import Commits
from kmatrix.errors import InputError, suggest
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary, libraries_of
from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher
from kmatrix.sources.history import GitHistory


def commits(fetcher: Fetcher, source: Source, good: str, bad: str) -> Commits:
    history = GitHistory(fetcher.repository(source))
    return Commits(fetcher, source, history, (history.find(good).commit, history.find(bad).commit))


def library_in(cell: Cell, name: str) -> PinnedLibrary:
    """Return the cell's library that LIBRARY or LIBRARY/PIN names."""
    for library in cell.libraries:
        if name in (library.recipe.name, library.source_name):
            return library
    names = " and ".join(library.recipe.name for library in cell.libraries)
    raise InputError(f"{cell.id} is a cell of {names}, not of {name}")


def of_pin(matrix: Matrix, pinned: PinnedLibrary) -> Source:
    """The pin's repository with its reverts and patches; the library's, if the pin names none."""
    if pinned.source.kind == "git":
        return pinned.source
    return replace(_of_library(matrix, pinned.recipe.name), patches=pinned.source.patches)


def of_name(path: Path, library: str) -> tuple[Source, str | None]:
    """The repository of a library, a LIBRARY/PIN, `git+URL` or a clone, and the import name."""
    if library.startswith("git+"):
        return Source.parse(library), None
    is_clone = (Path(library) / ".git").exists()
    matrix = None if is_clone and not path.exists() else Matrix.read(path)
    pins = libraries_of(matrix.cells if matrix else ())
    if pinned := next((p for p in pins if library in (p.recipe.name, p.source_name)), None):
        assert matrix
        source = of_pin(matrix, pinned) if "/" in library else _of_library(matrix, library)
        return source, pinned.recipe.spec.module
    if matrix and library in matrix.file.libraries:
        return _of_library(matrix, library), None
    if is_clone:
        return Source("git", library, Path.cwd(), library), None
    names = {name for pinned in pins for name in (pinned.recipe.name, pinned.source_name)}
    raise InputError(f"{path} has no library {library!r}", hint=suggest(library, names))


def _of_library(matrix: Matrix, name: str) -> Source:
    library, where = matrix.file.libraries[name], matrix.document.where("libraries", name)
    urls = {library.git} if library.git else {pin.git for pin in library.pins.values() if pin.git}
    if len(urls) != 1:
        problem = "has pins in several repositories" if urls else "names no repository"
        hint = f"name one pin, as in {name}/PIN" if urls else "add `git: URL` to the library"
        raise InputError(f"{where}: {name} {problem}", hint=hint)
    return Source("git", urls.pop().removeprefix("git+"), matrix.folder, where)
