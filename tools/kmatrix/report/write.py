"""Write a report where the user asked, and leave other files there alone."""

import os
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
    pages = {folder / name: text for name, text in site.pages(grid)}
    for path in pages:
        if os.path.lexists(path) and not _is_our_page(path, folder):
            hint = "choose another folder, or remove that file"
            raise InputError(f"--output: {path} was not written by kmatrix", hint=hint)
    for path, text in pages.items():
        write_atomic(path, text)
    for path in (folder / site.CELLS).glob("*.html"):
        if path not in pages and _is_our_page(path, folder):
            path.unlink()
    return index


def write_text(text: str, path: Path) -> None:
    """Write a report that is a single file."""
    if path.is_dir():
        raise InputError(f"--output: {path} is a folder", hint="only --format html takes one")
    write_atomic(path, text + "\n")


def _is_our_page(page: Path, folder: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        start = file.read(site.HEAD_BYTES).decode(errors="replace")
    return site.is_ours(page.relative_to(folder).as_posix(), start)
