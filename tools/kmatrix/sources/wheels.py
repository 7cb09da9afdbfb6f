"""Read a wheel's metadata, and choose the wheel that suits a Python.

Bake builds run this file inside the image. It may import only the standard library, `packaging` and
`kmatrix.errors`.
"""

import csv
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.parser import BytesParser
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename

from kmatrix.errors import BuildError

# The older names of manylinux platforms, by the minor version of glibc.
_LEGACY_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Wheel:
    """A wheel's name, version and requirements, and the files that it installs."""

    path: Path
    name: str
    version: str
    requires: tuple[str, ...]
    files: dict[str, str]  # a path inside site-packages -> its hash, as RECORD writes it

    @classmethod
    def read(cls, path: Path) -> "Wheel":
        """Read a wheel's METADATA and RECORD. Raise BuildError if the file is not a wheel."""
        try:
            with zipfile.ZipFile(path) as archive:
                tops = {name.partition("/")[0] for name in archive.namelist()}
                info = next(top for top in tops if top.endswith(".dist-info"))
                metadata = BytesParser().parsebytes(archive.read(f"{info}/METADATA"))
                record = list(csv.reader(archive.read(f"{info}/RECORD").decode().splitlines()))
        except (zipfile.BadZipFile, StopIteration, KeyError) as error:
            raise BuildError(f"{path.name} is not a wheel: {error or 'no .dist-info'}") from error
        files = {}
        for row in record:
            if len(row) < 2:
                continue
            installed, file_hash = _installed_path(row[0]), row[1]
            if installed and file_hash:
                files[installed] = file_hash
        return cls(
            path=path,
            name=str(metadata["Name"]),
            version=str(metadata["Version"]),
            requires=tuple(metadata.get_all("Requires-Dist", [])),
            files=files,
        )


def _installed_path(name: str) -> str | None:
    """Return a member's path in site-packages, or None for scripts, metadata and bytecode."""
    top, _, rest = name.partition("/")
    if top.endswith(".data"):
        scheme, _, rest = rest.partition("/")
        return rest if scheme in ("purelib", "platlib") else None
    return None if top.endswith(".dist-info") or name.endswith(".pyc") else name


def _platforms(machine: str, glibc: int) -> Iterator[str]:
    """Yield the platform tags that a machine with glibc 2.`glibc` supports, best first."""
    for minor in range(glibc, 4, -1):
        yield f"manylinux_2_{minor}_{machine}"
        if minor in _LEGACY_PLATFORMS:
            yield f"{_LEGACY_PLATFORMS[minor]}_{machine}"
    yield f"linux_{machine}"


def best_wheel(
    names: Iterable[str], python: tuple[int, int], machine: str, glibc: int
) -> str | None:
    """Return the wheel that pip would choose for CPython on Linux with glibc 2.`glibc`."""
    platforms = list(_platforms(machine, glibc))
    interpreter = f"cp{python[0]}{python[1]}"
    by_tag = {tag: name for name in sorted(names) for tag in parse_wheel_filename(name)[3]}
    supported = [
        *tags.cpython_tags(python, [interpreter], platforms),
        *tags.compatible_tags(python, interpreter, platforms),
    ]
    return next((by_tag[tag] for tag in supported if tag in by_tag), None)
