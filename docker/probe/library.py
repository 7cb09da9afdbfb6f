"""Find a library's files and modules without importing it."""

import importlib.util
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
                found += sorted(place.rglob(pattern))
            elif place.match(pattern):
                found.append(place)
    return [path for path in found if path.is_file()]


def shared_objects(modules: Sequence[str]) -> list[Path]:
    """Return the shared objects of these top-level modules, extensions included."""
    return files(modules, "*.so") + files(modules, "*.so.[0-9]*")


def submodules(package: str) -> Iterator[str]:
    """Yield every importable name below a package. pkgutil would miss namespace packages."""
    for folder in filter(Path.is_dir, locations(package)):
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.so")]):
            stem = path.name.partition(".")[0]
            parts = list(path.relative_to(folder).parts[:-1])
            if stem != "__init__":
                parts.append(stem)
            if not parts or stem == "__main__" or not all(map(str.isidentifier, parts)):
                continue
            if path.name == f"{stem}.py" or _is_extension(path, stem):
                yield ".".join([package, *parts])


def _is_extension(path: Path, name: str) -> bool:
    try:
        return Elf.open(path).is_extension(name)
    except AssertionError:  # it is no ELF file, which `linkage` reports
        return False
