"""Write a report where the user asked, and touch nothing else that is there."""

from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.report.grid import site
from kmatrix.report.grid.model import Grid
from kmatrix.store import write_atomic


def write_site(sheet: Grid, folder: Path) -> Path:
    """Returns its index. Our pages of cells that are gone are removed."""
    index = folder / site.INDEX
    if blocking := next((p for p in (folder / site.CELLS, folder) if p.is_file()), None):
        raise InputError(f"--output: {blocking} is a file, and the site needs a folder there")
    if index.exists() and not _is_ours(index):
        hint = "choose another folder, or remove that file"
        raise InputError(f"--output: {index} was not written by kmatrix", hint=hint)
    stale = set((folder / site.CELLS).glob("*.html"))
    for name, text in site.pages(sheet):
        write_atomic(folder / name, text)
        stale.discard(folder / name)
    for path in filter(_is_ours, stale):
        path.unlink()
    return index


def write_text(text: str, path: Path) -> Path:
    if path.is_dir():
        raise InputError(f"--output: {path} is a folder", hint="only --format html takes one")
    write_atomic(path, text + "\n")
    return path


def _is_ours(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return site.SIGNATURE.encode() in file.read(512)
