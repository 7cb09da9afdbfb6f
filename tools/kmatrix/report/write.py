"""Write a report where the user asked, and leave other files there alone."""

from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.report.grid import site
from kmatrix.report.grid.model import Grid
from kmatrix.store import write_atomic


def write_site(grid: Grid, folder: Path) -> Path:
    """Write the site, remove our pages of cells that are gone, and return the index's path."""
    index = folder / site.INDEX
    for needed in (folder / site.CELLS, folder):
        if needed.is_file():
            raise InputError(f"--output: {needed} is a file, and the site needs a folder there")
    if index.exists() and not _is_our_page(index):
        hint = "choose another folder, or remove that file"
        raise InputError(f"--output: {index} was not written by kmatrix", hint=hint)
    stale = set((folder / site.CELLS).glob("*.html"))
    for name, text in site.pages(grid):
        write_atomic(folder / name, text)
        stale.discard(folder / name)
    for path in filter(_is_our_page, stale):
        path.unlink()
    return index


def write_text(text: str, path: Path) -> None:
    """Write a report that is a single file."""
    if path.is_dir():
        raise InputError(f"--output: {path} is a folder", hint="only --format html takes one")
    write_atomic(path, text + "\n")


def _is_our_page(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return site.SIGNATURE.encode() in file.read(512)
