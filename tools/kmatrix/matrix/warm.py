"""Read what a pin's `warm` asks for: shapes to compile, or a folder of compiled kernels."""

import os
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.library import Shape, expand_sizes


def shapes(library: PinnedLibrary) -> list[Shape]:
    """Return every single shape that a pin's `warm.shapes` stands for."""
    listed = library.pin.warm.shapes if library.pin.warm else {}
    found = []
    for kernel, size_sets in listed.items():
        for sizes in size_sets:
            found += expand_sizes(kernel, sizes)
    return found


def supplied(library: PinnedLibrary) -> dict[str, Path]:
    """Return the files in a pin's `warm.cache`, each under the name CACHE/PATH.

    The folder has a subfolder for each of the recipe's caches that it fills. If it has none of
    those, it is itself taken for the recipe's first cache.
    """
    warm, recipe, source = library.pin.warm, library.recipe, library.source
    if not warm:
        return {}
    where = f"{source.where}: `warm`"
    caches = list(recipe.spec.caches)
    if not caches:
        raise InputError(f"{where} needs `caches` in the recipe of {recipe.name}")
    if not warm.cache:
        return {}
    given = source.folder / os.path.expanduser(warm.cache)
    folders = {name: given / name for name in caches if (given / name).is_dir()}
    # Hidden files count too: DeepGEMM marks a finished entry with one.
    files = {
        f"{name}/{path.relative_to(folder).as_posix()}": path
        for name, folder in (folders or {caches[0]: given}).items()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    if not files:
        raise InputError(f"{where} names the cache {given}, which is not a folder with files")
    return files
