"""The cards that a report shows: from this store, a registry, exports and other stores."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kmatrix.catalog import catalogue
from kmatrix.errors import AbsentError, InputError, suggest
from kmatrix.project import summaries
from kmatrix.project.project import OfflineResolver, Project
from kmatrix.publish import export
from kmatrix.records.summary import CellSummary
from kmatrix.store import Store
from kmatrix.verify.result_store import ResultStore


def gathered(
    project: Project | None,
    repository: str | None,
    folders: Sequence[Path],
    warn: Callable[[str], None],
) -> list[CellSummary]:
    """The named places as one. A matrix adds its order, and the cells that none of them has."""
    parts = [part for folder in folders for part in _parts(folder, warn)]
    stores = [Store(part.resolve()) for part in parts if _is_store(part)]
    found = export.exported([part for part in parts if not _is_store(part)])
    try:
        found += catalogue.published(repository) if repository else []
    except AbsentError as error:
        if not folders:
            raise
        warn(f"warning: {error.message}")  # as on a first run in which nothing passed
    if stores and not project and not found:
        hint = "run this beside its matrix.yaml, or name that with -f"
        raise InputError(f"the store {stores[0].root} does not say what its cells are", hint=hint)
    if project:
        with tempfile.TemporaryDirectory() as empty:
            every = (Store(Path(empty)), *stores)
            found = [*(card for store in every for card in _stored(project, store)), *found]
    for store in stores:
        found = [_with_records_of(store, card) for card in found]
    if not found:
        raise InputError(f"{repository or folders[0]} holds no result, and there is no matrix here")
    places = {cell.id: at for at, cell in enumerate(project.matrix.cells if project else ())}
    return sorted(
        summaries.merged(found), key=lambda c: (places.get(c.cell, len(places)), _natural(c))
    )


def chosen(
    found: Sequence[CellSummary], globs: Sequence[str], platform: str | None
) -> list[CellSummary]:
    kept = [card for card in found if platform in (None, card.platform)]
    which = f"{platform} cell" if platform else "cell"
    for glob in globs or ["*"]:
        if not any(fnmatchcase(card.cell, glob) for card in kept):
            hint = suggest(glob, {card.cell for card in found})
            raise InputError(f"no {which} matches {glob!r}", hint=hint)
    return [card for card in kept if any(fnmatchcase(card.cell, each) for each in globs or ["*"])]


def _parts(folder: Path, warn: Callable[[str], None]) -> list[Path]:
    """Stores apart from the folders to search for exports, since a store holds source trees."""
    if not folder.is_dir():
        raise InputError(f"--from {folder}: there is no such folder")
    if _is_store(folder):
        return [folder]
    inside = sorted(path for path in folder.iterdir() if path.is_dir())
    if stores := list(filter(_is_store, inside)):
        return [*stores, folder] if any(folder.glob(f"*{export.SUFFIX}")) else inside
    if not any(folder.rglob(f"*{export.SUFFIX}")):
        if any(path.is_file() for path in folder.rglob("*")):
            hint = "give the folder of `kmatrix build --export`, or a KMATRIX_CACHE"
            raise InputError(f"--from {folder}: it holds no export and no store", hint=hint)
        warn(f"warning: --from {folder} is empty")
    return [folder]


def _is_store(path: Path) -> bool:
    """By more than its hidden folder, which CI artifacts often lose."""
    return any(any(path.glob(sign)) for sign in (".kmatrix", "records/*/*.json", "setbacks/*.json"))


def _stored(project: Project, store: Store) -> Iterator[CellSummary]:
    """Dated by their records, so that the newest result wins wherever it is named."""
    for card in summaries.local(
        OfflineResolver(replace(project, store=store)), project.matrix.cells
    ):
        newest = max((record.created for record in card.records), default="")
        yield card if card.setback and card.status != "unbuilt" else replace(card, created=newest)


def _with_records_of(store: Store, card: CellSummary) -> CellSummary:
    """A machine that only tested an image has its records, and no card of it."""
    theirs = ResultStore(store).records(card.image) if card.image else []
    if not theirs:
        return card
    card = card.with_records([*card.records, *theirs])
    failed = (record for record in card.records if record in theirs and record.has_failed)
    tails = {record.check: summaries.log_tail(store, record.log) for record in failed}
    return replace(card, logs=card.logs | {check: tail for check, tail in tails.items() if tail})


def _natural(card: CellSummary) -> list[list[str]]:
    """0.9 comes before 0.10."""
    names = (card.library, card.pin, card.base)
    return [[p.zfill(20) if p.isdigit() else p for p in re.split(r"(\d+)", name)] for name in names]
