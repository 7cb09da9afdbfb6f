"""Parcels from this machine's store and daemon."""

from collections.abc import Iterator, Sequence
from functools import partial

from kmatrix.daemon import Image
from kmatrix.errors import KmatrixError
from kmatrix.images import bases
from kmatrix.images.origin import Root
from kmatrix.images.plan import Plan
from kmatrix.images.workshop import Workshop
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.pipeline import cards
from kmatrix.pipeline.build import find_image
from kmatrix.pipeline.project import Known
from kmatrix.pipeline.publishing.artifacts import Logged
from kmatrix.pipeline.publishing.cargo import InDaemon
from kmatrix.pipeline.publishing.parcel import Parcel
from kmatrix.pipeline.resolver import Resolver
from kmatrix.store import Store
from kmatrix.verify.ledger import Ledger


def records(store: Store, image: str) -> list[Logged]:
    return [
        Logged(record, cards.log_tail(store, record.log) if cards.has_failed(record) else "")
        for record in Ledger(store).records(image)
        if record.image == image
    ]


def of_cells(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[Parcel]:
    """The resolver is only asked for its daemon."""
    known, store = Known(resolver.project), resolver.project.store
    for cell, card in zip(cells, cards.local(known, cells), strict=True):
        since = cards.meant_since(store, card)
        if not card.image:
            yield Parcel(cell.id, card, since=since)
            continue
        plan = known.plan(cell)
        yield Parcel(
            cell.id,
            card,
            records(store, card.image),
            partial(_image, resolver, plan, card.image),
            plan.base_key,
            partial(_base_of, resolver, plan, card.image),
            plan.wheel_key,
            next(store.path("wheels", plan.wheel_key).glob("*.whl"), None),
            since,
        )


def of_bases(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[Parcel]:
    known = Known(resolver.project)
    for name, cell in {cell.base_name: cell for cell in cells}.items():
        try:
            root = known.root(cell)
            packages = known.base_packages(cell, root) if cell.base.pip else ()
        except KmatrixError:
            yield Parcel(name)
        else:
            key = keys.base_key(cell.base, root.identity, packages)
            yield Parcel(name, base_key=key, base=partial(_base, resolver, cell, root, packages))


def _image(resolver: Resolver, plan: Plan, config: str) -> InDaemon | None:
    """By its digest, since anyone may have moved a tag."""
    shop = resolver.shop
    for image in (find_image(shop, plan), shop.daemon.image(config)):
        if image and shop.config_digest(image) == config:
            return InDaemon(shop.daemon, image, config, shop.store)
    return None


def _base_of(resolver: Resolver, plan: Plan, config: str) -> InDaemon | None:
    """Only the base that this image was really built on."""
    shop, top = resolver.shop, _image(resolver, plan, config)
    for image in _candidates(shop, plan.cell, plan.root, plan.base_packages):
        if top and top.image.layers[: len(image.layers)] == image.layers:
            return InDaemon(shop.daemon, image, shop.config_digest(image), shop.store)
    return None


def _base(resolver: Resolver, cell: Cell, root: Root, packages: Sequence[str]) -> InDaemon | None:
    shop = resolver.shop
    image = next(_candidates(shop, cell, root, packages), None)
    return InDaemon(shop.daemon, image, shop.config_digest(image), shop.store) if image else None


def _candidates(shop: Workshop, cell: Cell, root: Root, packages: Sequence[str]) -> Iterator[Image]:
    return filter(None, map(shop.daemon.image, bases.finished_tags(cell.base, root, packages)))
