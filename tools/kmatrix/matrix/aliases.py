"""Decide which registry tags a cell or an alias may take. kmatrix keeps the others for itself."""

import re

from kmatrix.errors import suggest
from kmatrix.matrix.cells import Matrix
from kmatrix.records.summary import NAME

CATALOGUE = "catalogue"
_RESERVED = re.compile(
    rf"{CATALOGUE}|sha256-.*|(?:image|sbom|card|record|base|wheel|pushed)-[0-9a-f]{{12}}(?:-.+)?"
    r"|cache-[0-9a-f]{12}-[0-9a-f]{16}"
)


def may_move(tag: str) -> bool:
    """Return whether a tag may follow a cell from image to image, as a cell's own name does."""
    return bool(NAME.fullmatch(tag)) and not _RESERVED.fullmatch(tag)


def may_be_alias(tag: str) -> bool:
    """Return whether an alias may take a tag. It must not look like CELL-FINGERPRINT either."""
    return may_move(tag) and not re.search(r"-[0-9a-f]{12}$", tag)


def check_aliases(matrix: Matrix) -> None:
    """Raise InputError for the first alias that takes a forbidden tag or names no cell."""
    names = [cell.id for cell in matrix.cells]
    declared = {*names, *matrix.excluded}
    for alias, cell in matrix.file.aliases.items():
        place = ("aliases", alias)
        if alias in declared or not may_be_alias(alias):
            message = f"the alias {alias!r} is a cell's name or a tag that kmatrix keeps for itself"
            raise matrix.document.error(place, message, "choose another name")
        if cell not in declared:
            is_glob = re.search(r"[*?]", cell)
            hint = "an alias takes one cell's name" if is_glob else suggest(cell, names)
            raise matrix.document.error(place, f"no cell is {cell!r}", hint)
