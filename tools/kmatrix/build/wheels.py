"""`kmatrix build --wheel-dir`: copy the wheels out of the store."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kmatrix.files import replacing
from kmatrix.records import CellResult


def deliver_wheels(results: Sequence[CellResult], folder: Path) -> list[Path]:
    """Copy the wheel of each cell that did not fail, point its result there, and return the copies.

    Two cells' wheels often have the same name, so each of several cells gets a subfolder.
    """
    copies = []
    for result in results:
        if not result.wheel or result.verdict.status == "failed":
            continue
        target = (folder if len(results) == 1 else folder / result.id).resolve()
        result.wheel = _copy_atomically(result.wheel, target)
        copies.append(result.wheel)
        distribution = result.wheel.name.partition("-")[0]
        if len(list(target.glob(f"{distribution}-*.whl"))) > 1:
            result.notes.append(f"{target} also holds another version of this wheel")
    return copies


def _copy_atomically(file: Path, folder: Path) -> Path:
    with file.open("rb") as original, replacing(folder / file.name) as copy:
        shutil.copyfileobj(original, copy)
    return folder / file.name
