"""Which tags a cell or an alias may take in a registry. kmatrix keeps the others for itself."""

import re

from kmatrix.errors import suggest
from kmatrix.matrix.cells import Matrix
from kmatrix.records.summary import NAME

CATALOGUE = "catalogue"
_RESERVED = re.compile(
    rf"{CATALOGUE}|sha256-.*|(?:image|sbom|card|record|base|wheel|pushed)-[0-9a-f]{{12}}(?:-.+)?"
)


def may_move(tag: str) -> bool:
    return bool(NAME.fullmatch(tag)) and not _RESERVED.fullmatch(tag)


def may_be_alias(tag: str) -> bool:
    return may_move(tag) and not re.search(r"-[0-9a-f]{12}$", tag)


def check_aliases(matrix: Matrix) -> None:
    names = [cell.id for cell in matrix.cells]
    for alias, cell in matrix.file.aliases.items():
        place = ("aliases", alias)
        if alias in names or alias in matrix.excluded or not may_be_alias(alias):
            message = f"the alias {alias!r} is a cell's name or a tag that kmatrix keeps for itself"
            raise matrix.document.error(place, message, "choose another name")
        if cell not in names and cell not in matrix.excluded:
            hint = "an alias takes one cell's name" if re.search(r"[*?]", cell) else ""
            raise matrix.document.error(place, f"no cell is {cell!r}", hint or suggest(cell, names))
