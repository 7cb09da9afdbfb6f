"""Describe what there is to publish for one cell or one base."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.caches.published import PackedCaches
from kmatrix.catalog.artifacts import LoggedRecord
from kmatrix.catalog.published import PublishedRepository
from kmatrix.publish.image_sources import ImageSource
from kmatrix.records.summary import CellSummary

# Called only if the repository lacks the image, so that records alone need no daemon.
ImageLoader = Callable[[], ImageSource | None]
# Packs a cell's caches into a folder. It returns None if there are none that the repository lacks.
CacheLoader = Callable[[PublishedRepository | None, Path], PackedCaches | None]


def _nothing(*_: object) -> None:
    return None


@dataclass(frozen=True)
class PublishItem:
    """A cell with its image, base, wheels and records. With no card, it is only a base."""

    name: str
    card: CellSummary | None = None
    records: list[LoggedRecord] = field(default_factory=list)  # all of its image's, also stale ones
    load_image: ImageLoader = _nothing
    base_key: str | None = None
    load_base: ImageLoader = _nothing
    engine_key: str | None = None  # a stack's base with its engine, published like a base
    load_engine: ImageLoader = _nothing
    wheels: dict[str, Path] = field(default_factory=dict)  # of its libraries, by key
    load_caches: CacheLoader = _nothing
    first_seen: str | None = None  # when this machine first had this pin; None for an export

    @property
    def lower_images(self) -> list[tuple[str, str, ImageLoader]]:
        """Return the kind, key and loader of each image that others share, the lowest first."""
        both = (
            ("base", self.base_key, self.load_base),
            ("engine", self.engine_key, self.load_engine),
        )
        return [(kind, key, load) for kind, key, load in both if key]
