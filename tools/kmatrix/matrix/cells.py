"""The matrix: every pin crossed with the bases of its library's platform."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.document import Document, Place
from kmatrix.matrix.recipe import Recipe, recipe_folders
from kmatrix.matrix.schema import Base, MatrixFile, Origin, Pin
from kmatrix.matrix.source import Source

REPOSITORY = "kmatrix"
MAX_CELLS = 100_000
MAX_NAME = 128 - len("-0123456789ab")


@dataclass(frozen=True)
class Cell:
    recipe: Recipe
    pin_name: str
    pin: Pin
    source: Source
    base_name: str
    base: Base
    trial: bool = False  # its source came from the command line

    @property
    def id(self) -> str:
        return f"{self.recipe.name}-{self.pin_name}-{self.base_name}"

    @property
    def source_name(self) -> str:
        return f"{self.recipe.name}/{self.pin_name}"

    def serves(self, engine: str) -> bool:
        return any(fnmatchcase(engine, glob) for glob in self.pin.serves)

    def tag(self, fingerprint: str | None = None) -> str:
        return f"{REPOSITORY}:{self.id}" + (f"-{fingerprint}" if fingerprint else "")


@dataclass(frozen=True)
class Matrix:
    document: Document
    file: MatrixFile
    cells: tuple[Cell, ...]
    excluded: Mapping[str, str]  # a cell's name -> the reason
    engines: Mapping[str, Source]

    @classmethod
    def read(cls, path: Path) -> "Matrix":
        if not path.exists():
            hint = "run `kmatrix init` for a starter, or name yours with -f"
            raise InputError(f"{path}: there is no such file", hint=hint)
        document = Document.read(path)
        file = document.validate(MatrixFile)
        cells = _unique(document, list(islice(_cross(document, file), MAX_CELLS + 1)))
        if len(cells) > MAX_CELLS:
            raise document.error(("libraries",), f"pins and bases make over {MAX_CELLS} cells")
        for index, rule in enumerate(file.exclude):
            if not any(fnmatchcase(cell.id, rule.cell) for cell in cells):
                hint = suggest(rule.cell, (cell.id for cell in cells))
                raise document.error(("exclude", index), f"no cell matches {rule.cell!r}", hint)
        excluded = {
            cell.id: rule.reason
            for rule in reversed(file.exclude)
            for cell in cells
            if fnmatchcase(cell.id, rule.cell)
        }
        engines = {
            name: _source(document, ("engines", name), engine, None)
            for name, engine in file.engines.items()
        }
        kept = tuple(cell for cell in cells if cell.id not in excluded)
        return cls(document, file, kept, excluded, engines)

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def folder(self) -> Path:
        return self.path.parent.resolve()


def _cross(document: Document, file: MatrixFile) -> Iterator[Cell]:
    folders = recipe_folders(document.path.parent.resolve())
    for name, library in file.libraries.items():
        if name not in folders:
            message = f"no recipe for {name!r}: docker/libraries/{name}/recipe.yaml is missing"
            raise document.error(("libraries", name), message, suggest(name, folders))
        recipe = Recipe.read(folders[name])
        platform = recipe.spec.platform
        bases = {key: base for key, base in file.bases.items() if base.platform == platform}
        for pin_name, pin in library.pins.items():
            place = ("libraries", name, "pins", pin_name)
            _check_names(document, (*place, "bases"), pin.bases, bases, f"{platform} base")
            _check_names(document, (*place, "serves"), pin.serves, file.engines, "engine")
            source = _source(document, place, pin, library.git)
            for base_name, base in bases.items():
                if not pin.bases or any(fnmatchcase(base_name, glob) for glob in pin.bases):
                    yield Cell(recipe, pin_name, pin, source, base_name, base)


def _check_names(
    document: Document, place: Place, globs: Sequence[str], known: Mapping[str, object], what: str
) -> None:
    for index, glob in enumerate(globs):
        if not any(fnmatchcase(name, glob) for name in known):
            raise document.error((*place, index), f"no {what} is {glob!r}", suggest(glob, known))


def _source(document: Document, place: Place, origin: Origin, default_git: str | None) -> Source:
    folder, where = document.path.parent.resolve(), document.where(*place)
    patches = tuple(folder / name for name in origin.patches)
    vendored = (origin.vendored or "") if isinstance(origin, Pin) else ""
    if origin.pypi:
        kind = origin.format or ("sdist" if patches else "wheel" if vendored else "")
        release = origin.pypi.replace(" ", "")
        return Source(
            "pypi", release, folder, where, patches=patches, format=kind, vendored=vendored
        )
    if origin.wheel:
        sha256 = origin.sha256 or ""
        return Source("wheel", origin.wheel, folder, where, sha256=sha256, vendored=vendored)
    if origin.path:
        return Source("path", origin.path, folder, where, patches=patches)
    if not (url := origin.git or default_git):
        raise document.error(place, f"{place[-1]!r} names no repository", "add `git: URL`")
    where = document.where(*place, "commit" if origin.commit else "ref")
    commit, ref = origin.commit or "", origin.ref or ""
    return Source(
        "git", url.removeprefix("git+"), folder, where, commit, ref, origin.reverts, patches
    )


def _unique(document: Document, cells: list[Cell]) -> list[Cell]:
    def place(cell: Cell) -> Place:
        return ("libraries", cell.recipe.name, "pins", cell.pin_name)

    seen: dict[str, Cell] = {}
    for cell in cells:
        if len(cell.id) > MAX_NAME:
            message = f"the cell {cell.id} passes the {MAX_NAME} characters that fit a tag"
            raise document.error(place(cell), message, "shorten the pin's name or the base's")
        if (other := seen.setdefault(cell.id, cell)) is not cell:
            message = (
                f"two cells would take the tag {cell.tag()}: pin {cell.pin_name!r} on base "
                f"{cell.base_name!r}, and pin {other.pin_name!r} on base {other.base_name!r} "
                f"({document.where(*place(other))})"
            )
            raise document.error(place(cell), message, "rename one of the pins or bases")
    return cells
