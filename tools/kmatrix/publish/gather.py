"""Parcels from this machine's store and daemon."""

from collections.abc import Iterator, Sequence
from functools import partial

from kmatrix.build.resolver import Resolver
from kmatrix.catalog.artifacts import Logged
from kmatrix.daemon import Image
from kmatrix.errors import KmatrixError
from kmatrix.images import bases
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


def records(store: Store, image: str) -> list[Logged]:
    return [
        Logged(
            record, summaries.log_tail(store, record.log) if summaries.has_failed(record) else ""
        )
        for record in ResultStore(store).records(image)
        if record.image == image
    ]


def of_cells(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[PublishItem]:
    """The resolver is only asked for its daemon."""
    known, store = OfflineResolver(resolver.project), resolver.project.store
    for cell, card in zip(cells, summaries.local(known, cells), strict=True):
        since = summaries.first_seen(store, card)
        if not card.image:
            yield PublishItem(cell.id, card, since=since)
            continue
        plan = known.plan(cell)
        (wheel_key,) = plan.wheel_keys  # an export's entry names one wheel
        yield PublishItem(
            cell.id,
            card,
            records(store, card.image),
            partial(_image, resolver, plan, card.image),
            plan.base_key,
            partial(_base_of, resolver, plan, card.image),
            wheel_key,
            next(store.path("wheels", wheel_key).glob("*.whl"), None),
            since,
        )


def of_bases(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[PublishItem]:
    known = OfflineResolver(resolver.project)
    for name, cell in {cell.base_name: cell for cell in cells}.items():
        try:
            root = known.root(cell)
            packages = known.base_packages(cell, root)
        except KmatrixError:
            yield PublishItem(name)
        else:
            key = keys.base_key(cell.base, root.identity, packages)
            yield PublishItem(
                name, base_key=key, base=partial(_base, resolver, cell, root, packages)
            )


def _image(resolver: Resolver, plan: ResolvedCell, config: str) -> DaemonImage | None:
    """By its digest, since anyone may have moved a tag."""
    stages = resolver.stages
    for image in (find_image(stages, plan), stages.daemon.image(config)):
        if image and stages.config_digest(image) == config:
            return DaemonImage(stages.daemon, image, config, stages.store)
    return None


def _base_of(resolver: Resolver, plan: ResolvedCell, config: str) -> DaemonImage | None:
    """Only the base that this image was really built on."""
    stages, top = resolver.stages, _image(resolver, plan, config)
    for image in _candidates(stages, plan.cell, plan.root, plan.base_packages):
        if top and top.image.layers[: len(image.layers)] == image.layers:
            return DaemonImage(stages.daemon, image, stages.config_digest(image), stages.store)
    return None


def _base(
    resolver: Resolver, cell: Cell, root: Root, packages: Sequence[str]
) -> DaemonImage | None:
    stages = resolver.stages
    image = next(_candidates(stages, cell, root, packages), None)
    return (
        DaemonImage(stages.daemon, image, stages.config_digest(image), stages.store)
        if image
        else None
    )


def _candidates(
    stages: StageRunner, cell: Cell, root: Root, packages: Sequence[str]
) -> Iterator[Image]:
    return filter(None, map(stages.daemon.image, bases.finished_tags(cell.base, root, packages)))
