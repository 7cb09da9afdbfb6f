"""Find a library's files and modules without importing it."""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from probe.elf import Elf


def locations(module: str) -> list[Path]:
    """Return a package's folders or a plain module's file, or nothing if it is not installed."""
    spec = importlib.util.find_spec(module)
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(place) for place in places if place]


def files(modules: Sequence[str], pattern: str) -> list[Path]:
    """Return the files of these top-level modules whose names match a glob."""
    found = []
    for module in modules:
        for place in locations(module):
            if place.is_dir():
                found += sorted({path for each in _folders(place) for path in each.glob(pattern)})
            elif place.match(pattern):
                found.append(place)
    return [path for path in found if path.is_file()]


def shared_objects(modules: Sequence[str]) -> list[Path]:
    """Return the shared objects of these top-level modules, extensions included."""
    return files(modules, "*.so") + files(modules, "*.so.[0-9]*")


def submodules(package: str) -> Iterator[str]:
    """Yield every importable name below a package. pkgutil would miss namespace packages.

    A name need not be an identifier, since `importlib` loads `2d_conv.py` too.
    """
    # A package that has been imported may have added folders to its path.
    added = map(Path, getattr(sys.modules.get(package), "__path__", ()))
    for root in filter(Path.is_dir, dict.fromkeys([*locations(package), *added])):
        for path in sorted(path for folder in _folders(root) for path in folder.glob("*.*")):
            stem = path.name.partition(".")[0]
            parts = list(path.relative_to(root).parts[:-1])
            if stem != "__init__":
                parts.append(stem)
            # Importing a __main__ would run a program.
            if not parts or stem in ("", "__main__") or any("." in part for part in parts):
                continue
            if _is_module(path, stem):
                yield ".".join([package, *parts])


def _folders(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield a folder and all below it. Links are followed, as an import does, but not in a loop."""
    real = folder.resolve() if not above or folder.is_symlink() else above[-1] / folder.name
    if any(each.is_relative_to(real) for each in above):
        return
    yield folder
    _, children, _ = next(os.walk(folder), ("", [], []))
    for name in children:
        yield from _folders(folder / name, (*above, real))


def _is_module(path: Path, name: str) -> bool:
    if path.name in (f"{name}.py", f"{name}.pyc"):  # a .pyc in __pycache__ has a longer name
        return not path.is_dir()
    return path.suffix == ".so" and path.is_file() and _is_extension(path, name)


def _is_extension(path: Path, name: str) -> bool:
    try:
        return Elf.open(path).is_extension(name)
    except AssertionError:  # it is no ELF file, which `linkage` reports
        return False
