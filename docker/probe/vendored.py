"""Find the copies of a library that engines carry inside their own packages."""

import sys
from collections.abc import Sequence
from pathlib import Path

from probe.library import locations


def copies(names: Sequence[str]) -> dict[str, str]:
    """Return the folder of each copy that is installed, by its import name."""
    folders = {name: _folder(name) for listed in names for name in _with_forks(listed)}
    return {name: folder for name, folder in folders.items() if folder}


def _with_forks(name: str) -> list[str]:
    """Return a copy's import name, and the names that it has in installed forks of its engine.

    A fork's package has a name of its own, and keeps the copy in the same place.
    """
    _, *inside = name.split(".")
    if not inside:
        return [name]
    packages = [init.parent for entry in sys.path[1:] for init in Path(entry).glob("*/__init__.py")]
    forks = {package.name for package in packages if package.joinpath(*inside).is_dir()}
    return [name, *(".".join([fork, *inside]) for fork in sorted(forks) if fork.isidentifier())]


def _folder(name: str) -> str | None:
    """Return the folder of a subpackage, without importing the packages that hold it."""
    engine, *inside = name.split(".")
    for place in locations(engine):
        folder = place.joinpath(*inside)
        if (folder / "__init__.py").exists():
            return str(folder.resolve())
    return None
