"""All that there is to publish of one cell, or of one base."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.catalog.artifacts import Logged
from kmatrix.publish.image_sources import ImageSource
from kmatrix.records.summary import CellSummary

# Called only if the repository lacks the image, so that records alone need no daemon.
Loader = Callable[[], ImageSource | None]


def _nothing() -> None:
    return None


@dataclass(frozen=True)
class PublishItem:
    name: str
    card: CellSummary | None = None
    records: list[Logged] = field(default_factory=list)  # every one of its image, also old ones
    image: Loader = _nothing
    base_key: str | None = None
    base: Loader = _nothing
    wheel_key: str | None = None
    wheel: Path | None = None
    since: str | None = None  # from when this machine has had this pin; None for an export
