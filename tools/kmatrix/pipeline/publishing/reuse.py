"""What `build` takes from a repository, so that a machine with an empty disk does only new work."""

import re
from collections.abc import Sequence
from functools import partial

from kmatrix.daemon import Image, transfer
from kmatrix.errors import AbsentError, KmatrixError, UnreachableError
from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Activity
from kmatrix.images.workshop import Workshop
from kmatrix.matrix.cells import Cell
from kmatrix.pipeline import cards
from kmatrix.pipeline.project import Known
from kmatrix.pipeline.publishing import tags
from kmatrix.pipeline.publishing.shelf import Published, Shelf, completed
from kmatrix.records import LADDER, NEEDS, ON_DEVICE
from kmatrix.records.card import Card
from kmatrix.store import Store, write_atomic
from kmatrix.verify.ledger import Ledger


def is_settled(known: Known, cell: Cell, shelf: Shelf) -> bool:
    """Whether the repository has the cell's image with current records. Nothing is stored."""
    try:
        card = cards.planned(known, cell)
    except KmatrixError:
        return False
    fingerprint = str(card.fingerprint)
    if tags.image(fingerprint) not in shelf.tags or not (image := shelf.image(fingerprint)):
        return False
    return not unanswered(completed(image.describe(card), shelf.records(fingerprint)), ())


def unanswered(card: Card, gpus: Sequence[Gpu]) -> list[str]:
    """The checks that a host with these GPUs would still run in the card's image."""
    stopped = {check.name for check in card.verdict.checks if check.status == "failed"}
    for check in LADDER:
        if stopped.intersection(NEEDS.get(check, ())):
            stopped.add(check)
    return [
        check
        for check, asked in card.asked.items()
        if asked.code
        and not stopped.intersection(NEEDS.get(check, ()))
        and (_has_new_gpu(card, gpus) if check == ON_DEVICE else check not in card.found)
    ]


def _has_new_gpu(card: Card, gpus: Sequence[Gpu]) -> bool:
    tried = (each.environment for each in card.records if each.check == ON_DEVICE)
    seen = {(each.get("gpu"), each.get("driver")) for each in tried}
    usable = (gpu for gpu in gpus if not card.toolchain and any(map(gpu.runs, card.archs)))
    return any((gpu.name, gpu.driver) not in seen for gpu in usable)


def take_records(shelf: Shelf, fingerprint: str, image: Published, store: Store) -> None:
    ledger = Ledger(store)
    held = ledger.records(image.id)
    for each in shelf.records(fingerprint):
        if each.record.image != image.id or each.record in held:
            continue
        name = re.fullmatch(r"logs/(\w[\w.-]*\.log)", each.record.log)
        if each.log and name and not store.path(each.record.log).exists():
            write_atomic(store.folder("logs") / name[1], each.log + "\n")
        ledger.add(each.record)
    cards.note_labels(store, image.id, image.labels)


def take_wheel(shelf: Shelf, key: str, store: Store) -> None:
    if tags.wheel(key) in shelf.tags:
        store.ensure("wheels", key, partial(shelf.fetch_wheel, key))


def take_base(shelf: Shelf, shop: Workshop, activity: Activity, key: str, tag: str) -> bool:
    """Put the published base under `tag`, also in place of one that this machine had built."""
    if tags.base(key) not in shelf.tags or not (base := shelf.base(key)):
        return False
    own = shop.daemon.image(tag)
    if not own or not own.is_complete or shop.config_digest(own) != base.id:
        pull(shelf, shop, activity, base, tag, "pulling the published base")
    return True


def pull(
    shelf: Shelf, shop: Workshop, activity: Activity, published: Published, tag: str, doing: str
) -> Image:
    name, cpu = shelf.repo.at(published.manifest.digest), published.config.get("architecture", "")
    with activity.logged(doing, shop.log_path(f"pull-{published.id[7:19]}")) as log:
        try:
            image = transfer.pull(shop.daemon, name, cpu, log.write)
        except AbsentError as error:
            raise UnreachableError(error.message) from error
    shop.note_config(image, published.id)
    for each in (name, tag):
        shop.claim(each)
    shop.daemon.tag(image, tag)
    return shop.daemon.require(tag)
