"""Find the copies of a library that engines carry inside their own packages."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from probe.child import Context
from probe.library import locations


def copies(names: Sequence[str]) -> dict[str, str]:
    """Return the folder of each copy that is installed, by its import name."""
    folders = {name: _folder(name) for each in names for name in _with_forks(each)}
    return {name: folder for name, folder in folders.items() if folder}


def _with_forks(name: str) -> list[str]:
    """A fork of an engine has a name of its own, and keeps the copy in the same place."""
    _, *rest = name.split(".")
    inits = (init for entry in sys.path[1:] if rest for init in Path(entry).glob("*/__init__.py"))
    forks = {init.parent.name for init in inits if init.parent.joinpath(*rest).is_dir()}
    return [name, *(".".join([fork, *rest]) for fork in sorted(forks) if fork.isidentifier())]


def _folder(name: str) -> str | None:
    engine, *rest = name.split(".")
    folders = (place.joinpath(*rest) for place in locations(engine))
    return next((str(each.resolve()) for each in folders if (each / "__init__.py").exists()), None)


def find(context: Context) -> dict[str, str]:
    return copies(context.job["copies"])


def import_both(context: Context, name: str, folder: str) -> None:
    """Import the library and then an engine's copy, without the rest of that engine."""
    importlib.import_module(context.job["module"])
    parent, place = name.rpartition(".")[0], Path(folder).parent
    while parent:
        empty = sys.modules.setdefault(parent, ModuleType(parent))
        empty.__path__ = [str(place)]
        parent, place = parent.rpartition(".")[0], place.parent
    importlib.import_module(name)
