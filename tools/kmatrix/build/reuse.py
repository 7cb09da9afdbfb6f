"""What `build` takes from a repository, so that a machine with an empty disk does only new work."""

import re
from collections.abc import Sequence
from functools import partial

from kmatrix.catalog import tags
from kmatrix.catalog.published import PublishedImage, PublishedRepository, with_logged_records
from kmatrix.daemon import Image, transfer
from kmatrix.errors import AbsentError, KmatrixError, UnreachableError
from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Activity
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell
from kmatrix.project import summaries
from kmatrix.project.project import OfflineResolver
from kmatrix.records import CHECKS
from kmatrix.records.summary import CellSummary
from kmatrix.store import Store, write_atomic
from kmatrix.verify.result_store import ResultStore


def is_settled(known: OfflineResolver, cell: Cell, remote: PublishedRepository) -> bool:
    """Whether the repository has the cell's image with current records. Nothing is stored."""
    try:
        card = summaries.planned(known, cell)
    except KmatrixError:
        return False
    fingerprint = str(card.fingerprint)
    if tags.image(fingerprint) not in remote.tags or not (image := remote.image(fingerprint)):
        return False
    return not unanswered(
        with_logged_records(image.describe(card), remote.records(fingerprint)), ()
    )


def unanswered(card: CellSummary, gpus: Sequence[Gpu]) -> list[str]:
    """The checks that a host with these GPUs would still run in the card's image."""
    return [
        check
        for check, asked in card.asked.items()
        if asked.code
        and check not in card.verdict.blocked
        and (
            _has_new_gpu(card, check, gpus)
            if CHECKS[check].device == "real"
            else check not in card.found
        )
    ]


def _has_new_gpu(card: CellSummary, check: str, gpus: Sequence[Gpu]) -> bool:
    tried = (each.environment for each in card.records if each.check == check)
    seen = {(each.get("gpu"), each.get("driver")) for each in tried}
    usable = (gpu for gpu in gpus if not card.toolchain and any(map(gpu.runs, card.archs)))
    return any((gpu.name, gpu.driver) not in seen for gpu in usable)


def take_records(
    remote: PublishedRepository, fingerprint: str, image: PublishedImage, store: Store
) -> None:
    result_store = ResultStore(store)
    held = result_store.records(image.id)
    for each in remote.records(fingerprint):
        if each.record.image != image.id or each.record in held:
            continue
        name = re.fullmatch(r"logs/(\w[\w.-]*\.log)", each.record.log)
        if each.log and name and not store.path(each.record.log).exists():
            write_atomic(store.folder("logs") / name[1], each.log + "\n")
        result_store.add(each.record)
    summaries.note_labels(store, image.id, image.labels)


def take_wheel(remote: PublishedRepository, key: str, store: Store) -> None:
    if tags.wheel(key) in remote.tags:
        store.ensure("wheels", key, partial(remote.fetch_wheel, key))


def take_base(
    remote: PublishedRepository, stages: StageRunner, activity: Activity, key: str, tag: str
) -> bool:
    """Put the published base under `tag`, also in place of one that this machine had built."""
    if tags.base(key) not in remote.tags or not (base := remote.base(key)):
        return False
    own = stages.daemon.image(tag)
    if not own or not own.is_complete or stages.config_digest(own) != base.id:
        pull(remote, stages, activity, base, tag, "pulling the published base")
    return True


def pull(
    remote: PublishedRepository,
    stages: StageRunner,
    activity: Activity,
    published: PublishedImage,
    tag: str,
    doing: str,
) -> Image:
    name, cpu = remote.repo.at(published.manifest.digest), published.config.get("architecture", "")
    with activity.logged(doing, stages.log_path(f"pull-{published.id[7:19]}")) as log:
        try:
            image = transfer.pull(stages.daemon, name, cpu, log.write)
        except AbsentError as error:
            raise UnreachableError(error.message) from error
    stages.note_config(image, published.id)
    for each in (name, tag):
        stages.track_tag(each)
    stages.daemon.tag(image, tag)
    return stages.daemon.require(tag)
