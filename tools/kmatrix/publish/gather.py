"""Collect what there is to publish from this machine's store and daemon."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from kmatrix.build.resolver import Resolver
from kmatrix.caches import packing
from kmatrix.caches.notes import CacheNotes
from kmatrix.caches.published import PackedCaches
from kmatrix.catalog.artifacts import LoggedRecord
from kmatrix.catalog.published import PublishedRepository
from kmatrix.daemon import Image
from kmatrix.errors import KmatrixError
from kmatrix.host.log import Activity
from kmatrix.images import bases, cache_mount
from kmatrix.images.lookup import find_image
from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import StageRunner
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.project import summaries
from kmatrix.project.project import OfflineResolver
from kmatrix.publish.image_sources import DaemonImage
from kmatrix.publish.item import PublishItem
from kmatrix.store import Store
from kmatrix.verify.result_store import ResultStore


def records(store: Store, image: str) -> list[LoggedRecord]:
    """Return the stored records of the image with this config digest."""
    found = []
    for record in ResultStore(store).records(image):
        if record.image == image:
            log = summaries.log_tail(store, record.log) if record.has_failed else ""
            found.append(LoggedRecord(record, log))
    return found


def of_cells(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[PublishItem]:
    """Yield an item for each cell.

    Nothing is resolved online. The resolver is there to connect to Docker if an image is loaded.
    """
    offline = OfflineResolver(resolver.project)
    store = resolver.project.store
    for cell in cells:
        with suppress(KmatrixError):  # without a daemon, no image can be published anyway
            resolver.notice_rebuilt_root(cell)
    for cell, card in zip(cells, summaries.local(offline, cells), strict=True):
        first_seen = summaries.first_seen(store, card)
        if not card.image:
            yield PublishItem(cell.id, card, first_seen=first_seen)
            continue
        plan = offline.plan(cell)
        load_below = partial(_load_lower_image, resolver, plan, card.image)
        base_tags = bases.finished_tags(cell.base, plan.root, plan.base_packages)
        engine = plan.engine_layer
        yield PublishItem(
            name=cell.id,
            card=card,
            records=records(store, card.image),
            load_image=partial(_load_image, resolver, plan, card.image),
            base_key=plan.base_key,
            load_base=partial(load_below, base_tags),
            engine_key=engine.key if engine else None,
            load_engine=partial(load_below, [engine.tag] if engine else []),
            wheels={
                key: wheel
                for key in plan.wheel_keys
                for wheel in store.path("wheels", key).glob("*.whl")
            },
            load_caches=partial(_load_caches, resolver, plan),
            first_seen=first_seen,
        )


def of_bases(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[PublishItem]:
    """Yield an item for each base of these cells. That of a base which is not locked is empty."""
    offline = OfflineResolver(resolver.project)
    for name, cell in {cell.base_name: cell for cell in cells}.items():
        try:
            root = offline.root(cell)
            packages = offline.base_packages(cell, root)
        except KmatrixError:
            yield PublishItem(name)
        else:
            yield PublishItem(
                name=name,
                base_key=keys.base_key(cell.base, root.identity, packages),
                load_base=partial(_load_base, resolver, cell, root, packages),
            )


def _load_caches(
    resolver: Resolver, plan: ResolvedCell, remote: PublishedRepository | None, folder: Path
) -> PackedCaches | None:
    """Pack the caches that the cell's build used, if it was built for the resolver's repository."""
    cell, fingerprint = plan.cell, plan.fingerprint
    if not resolver.repository:
        return None

    def copy_mount(mount: str, target: Path) -> None:
        activity = Activity(cell.id, resolver.progress)
        cache_mount.copy_out(resolver.stages, mount, cell.tag(fingerprint), target, activity)

    notes = CacheNotes(resolver.project.store, resolver.repository, cell)
    return packing.pack(notes, fingerprint, remote, folder, copy_mount)


def _load_image(resolver: Resolver, plan: ResolvedCell, config: str) -> DaemonImage | None:
    """Return the tested image. Its config digest decides, since anyone may have moved a tag."""
    stages = resolver.stages
    for image in (find_image(stages, plan), stages.daemon.image(config)):
        if image and stages.config_digest(image) == config:
            return DaemonImage(stages.daemon, image, config, stages.store)
    return None


def _load_lower_image(
    resolver: Resolver, plan: ResolvedCell, config: str, tags: Sequence[str]
) -> DaemonImage | None:
    """Return the image under one of `tags` that the tested image was really built on.

    A later build of its base or its engine does not count.
    """
    stages = resolver.stages
    tested = _load_image(resolver, plan, config) if tags else None
    if not tested:
        return None
    for lower in filter(None, map(stages.daemon.image, tags)):
        if tested.image.layers[: len(lower.layers)] == lower.layers:
            return _source(stages, lower)
    return None


def _load_base(
    resolver: Resolver, cell: Cell, root: Root, packages: Sequence[str]
) -> DaemonImage | None:
    found = bases.find_finished(resolver.stages.daemon, cell.base, root, packages)
    return _source(resolver.stages, found[1]) if found else None


def _source(stages: StageRunner, image: Image) -> DaemonImage:
    return DaemonImage(stages.daemon, image, stages.config_digest(image), stages.store)
