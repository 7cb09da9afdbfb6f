"""What a pin's `warm` asks for."""

import os
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.library import Shape, crossed


def shapes(cell: Cell) -> list[Shape]:
    listed = cell.pin.warm.shapes if cell.pin.warm else {}
    return [s for kernel, sets in listed.items() for sizes in sets for s in crossed(kernel, sizes)]


def supplied(cell: Cell) -> dict[str, Path]:
    """The user's files, as CACHE/NAME. A folder that holds none of the caches is the first."""
    if not cell.pin.warm:
        return {}
    where = f"{cell.source.where}: `warm`"
    if not (caches := list(cell.recipe.spec.caches)):
        raise InputError(f"{where} needs `caches` in the recipe of {cell.recipe.name}")
    if not cell.pin.warm.cache:
        return {}
    given = cell.source.folder / os.path.expanduser(cell.pin.warm.cache)
    folders = {name: given / name for name in caches if (given / name).is_dir()}
    # Hidden files too: DeepGEMM marks a finished entry with one.
    files = {
        f"{name}/{path.relative_to(folder).as_posix()}": path
        for name, folder in (folders or {caches[0]: given}).items()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    if not files:
        raise InputError(f"{where} names the cache {given}, which is not a folder with files")
    return files
