"""What a pin's `warm` asks for."""

import os
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.library import Shape, crossed


def shapes(library: PinnedLibrary) -> list[Shape]:
    listed = library.pin.warm.shapes if library.pin.warm else {}
    return [s for kernel, sets in listed.items() for sizes in sets for s in crossed(kernel, sizes)]


def supplied(library: PinnedLibrary) -> dict[str, Path]:
    """The user's files, as CACHE/NAME. A folder that holds none of the caches is the first."""
    if not library.pin.warm:
        return {}
    where = f"{library.source.where}: `warm`"
    if not (caches := list(library.recipe.spec.caches)):
        raise InputError(f"{where} needs `caches` in the recipe of {library.recipe.name}")
    if not library.pin.warm.cache:
        return {}
    given = library.source.folder / os.path.expanduser(library.pin.warm.cache)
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
