"""Select the exported items that `publish --from` sends."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.cells import Matrix
from kmatrix.publish.item import PublishItem
from kmatrix.records.summary import CellSummary


def select_exports(
    items: Sequence[PublishItem], matrix: Matrix | None, globs: Sequence[str], platform: str | None
) -> list[PublishItem]:
    """Return every base, and the cells that match the globs and the platform."""
    names = [item.name for item in items]
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise InputError(f"no export is of {glob!r}", hint=suggest(glob, names))
    selected = []
    for item in items:
        if not item.card:
            selected.append(item)
            continue
        is_named = not globs or any(fnmatchcase(item.name, glob) for glob in globs)
        if is_named and platform in (None, item.card.platform):
            card = _with_tags_of(matrix, item.card) if matrix else item.card
            selected.append(replace(item, card=card))
    return selected


def _with_tags_of(matrix: Matrix, card: CellSummary) -> CellSummary:
    """Return a card with the matrix's aliases. Raise InputError if its cell is not in the matrix.

    The job that made the export ran upstream's code, so it does not get to choose which tags move.
    """
    if card.cell not in (cell.id for cell in matrix.cells):
        hint = "name the cells to publish, or the matrix that built them with -f"
        raise InputError(f"{matrix.path} has no cell {card.cell}", hint=hint)
    aliases = sorted(tag for tag, cell in matrix.file.aliases.items() if cell == card.cell)
    return replace(card, aliases=tuple(aliases))
