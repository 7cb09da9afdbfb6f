"""Publish the store's records of images that were published from elsewhere.

Such records come from `verify --image`, as on a GPU host that has no matrix.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from kmatrix.catalog import tags
from kmatrix.catalog.history import HistoryEntry
from kmatrix.publish import gather
from kmatrix.publish.uploader import Uploader, UploadResult
from kmatrix.records import KERNELS_GPU
from kmatrix.records.current import CheckKey
from kmatrix.store import Store

_OTHER_TESTS = (
    "this machine's GPU records do not count: the cell was published with other kernel tests"
)


def upload(uploader: Uploader, store: Store, globs: Sequence[str]) -> Iterator[UploadResult]:
    """Upload the records of every published image whose cell matches a glob."""
    newest = {(entry.cell, entry.manifest): entry for entry in uploader.history.entries}
    for entry in newest.values():
        if any(fnmatchcase(entry.cell, glob) for glob in globs):
            result = _upload_for_image(uploader, store, entry)
            if result:
                yield result


def _upload_for_image(uploader: Uploader, store: Store, entry: HistoryEntry) -> UploadResult | None:
    """Upload the records of one entry's image. Return None if there is nothing to report."""
    if not (entry.manifest and entry.image and entry.fingerprint):
        return None
    remote = uploader.remote
    stored = gather.records(store, entry.image)
    record_tags = {tags.record(entry.fingerprint, logged.record) for logged in stored}
    has_new = not record_tags <= remote.tags
    # With nothing new, a run that was stopped may still have left the cell's tags to move.
    may_move_tags = stored and entry == uploader.history.current[entry.cell]
    if not (has_new or may_move_tags):
        return None
    count = uploader.upload_records(entry.fingerprint, stored, remote.repo.head(entry.manifest))

    cards = [card for card in remote.cards(entry.fingerprint) if card.cell == entry.cell]
    if not cards:
        return None
    card = max(cards, key=lambda card: card.created)
    result = UploadResult(
        name=entry.cell,
        status=card.status,
        fingerprint=entry.fingerprint,
        digest=entry.manifest,
        records=count,
    )
    if card.tag in remote.tags:
        result.tags.append(str(card.tag))
    gpu_codes = {logged.record.code for logged in stored if logged.record.check == KERNELS_GPU}
    if gpu_codes and card.asked.get(KERNELS_GPU, CheckKey()).code not in gpu_codes:
        result.notes.append(_OTHER_TESTS)
    return result


def merge(cells: Sequence[UploadResult], extras: Sequence[UploadResult]) -> list[UploadResult]:
    """Return the results of this machine's cells together with those of `upload`.

    An extra result is added to its cell's if both are of one image. It replaces an unbuilt cell's.
    """
    by_name = {cell.name: cell for cell in cells}
    separate = []
    for extra in extras:
        own = by_name.get(extra.name)
        if own and own.digest == extra.digest:
            own.records += extra.records
        elif extra.records or not own or own.status == "unbuilt":
            separate.append(extra)
    replaced = {extra.name for extra in separate}
    kept = [cell for cell in cells if cell.status != "unbuilt" or cell.name not in replaced]
    return kept + separate
