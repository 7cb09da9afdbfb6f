"""Add the given files to the build's cache mount or, if none are given, copy its files out."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

CACHE, GIVEN, OUT = Path("/kmatrix-cache"), Path("/kmatrix/given"), Path("/kmatrix-out/files")


def copy_missing(source: Path, target: Path) -> None:
    """Copy plain files with their times. Other builds may use the mount meanwhile."""
    for folder, _, names in os.walk(source):
        for file in (Path(folder, name) for name in names):
            copy = target / file.relative_to(source)
            if file.is_file() and not file.is_symlink() and not copy.exists():
                partial = target / f".{os.urandom(8).hex()}"
                with suppress(FileNotFoundError):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, partial)
                    partial.replace(copy)


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    if GIVEN.exists():
        copy_missing(GIVEN, CACHE)
    else:
        copy_missing(CACHE, OUT)


main()
