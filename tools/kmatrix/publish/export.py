"""Exports: parcels as plain files, which a job with no daemon and no matrix can publish."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from kmatrix.catalog import tags
from kmatrix.catalog.artifacts import Logged, decoded
from kmatrix.catalog.published import PublishedRepository
from kmatrix.daemon import layers
from kmatrix.errors import InputError, MachineError
from kmatrix.matrix import aliases
from kmatrix.publish.image_sources import DaemonImage, ExportedImage
from kmatrix.publish.item import Loader, PublishItem
from kmatrix.records.summary import CellSummary, read_record
from kmatrix.registry import Descriptor
from kmatrix.registry.manifest import LAYER_TYPES
from kmatrix.store import write_atomic

FORMAT = 1
SUFFIX = ".kmatrix.json"

_Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
_Key = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]


class _Layer(BaseModel):
    digest: _Digest
    size: int
    compression: Literal["gzip", "zstd"]


class _Record(BaseModel):
    record: Any
    log: str = ""


class _File(BaseModel):
    format: int
    name: str
    card: Any = None
    records: list[_Record] = []
    image: _Digest | None = None
    base_key: _Key | None = None
    base: _Digest | None = None
    layers: dict[_Digest, _Layer] = {}
    wheel_key: _Key | None = None
    wheel: Annotated[str, Field(pattern=r"^[\w.+!-]+\.whl$")] | None = None


@dataclass(frozen=True)
class Exporter:
    """Leaves out what the repository has, and an image that did not pass."""

    folder: Path
    remote: PublishedRepository | None
    say: Callable[[str, str], None]
    saved: dict[str, layers.SavedLayer] = field(default_factory=dict)  # cells share their base's

    def write(self, item: PublishItem) -> Path:
        card = item.card
        file = _File(format=FORMAT, name=item.name, base_key=item.base_key)
        if card:
            file.card = card.to_json()
            file.records = [_Record(record=e.record.to_json(), log=e.log) for e in item.records]
        if not card or (card.verdict.verified and self._lacks(tags.image(str(card.fingerprint)))):
            self._add_images(file, item)
            if item.wheel and item.wheel_key and self._lacks(tags.wheel(item.wheel_key)):
                (target := self.folder / "wheels" / item.wheel_key).mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(item.wheel, target / item.wheel.name)
                file.wheel_key, file.wheel = item.wheel_key, item.wheel.name
        path = self.folder / f"{'cell' if card else 'base'}-{item.name}{SUFFIX}"
        write_atomic(path, json.dumps(file.model_dump(), indent=1, sort_keys=True) + "\n")
        return path

    def _lacks(self, tag: str) -> bool:
        return not self.remote or tag not in self.remote.tags

    def _add_images(self, file: _File, item: PublishItem) -> None:
        published = self.remote.base(item.base_key) if self.remote and item.base_key else None
        image, base = item.image(), None if published else item.base()
        if item.card and not image:
            raise MachineError(f"the image of {item.name} was removed", hint="build it again")
        file.image, file.base = (each.config if each else None for each in (image, base))
        if not (cargoes := [each for each in (image, base) if isinstance(each, DaemonImage)]):
            return
        self.say(item.name, "exporting its layers")
        there = {key: each.digest for key, each in published.layers.items()} if published else {}
        images = {each.config: each.image for each in cargoes}
        known = there | {key: each.digest for key, each in self.saved.items()}
        self.saved.update(layers.save(cargoes[0].daemon, images, self.folder / "blobs", known))
        file.layers = {
            key: _Layer(digest=each.digest, size=each.size, compression=each.compression)
            for key, each in self.saved.items()
            if any(key in cargo.image.layers for cargo in cargoes)
        }


def read(folders: Sequence[Path]) -> list[PublishItem]:
    """Every export in or below these folders: bases first, and then the oldest."""
    found = [_parcel(path) for path in dict.fromkeys(_files(folders))]
    return sorted(found, key=lambda item: item.card.created if item.card else "")


def exported(folders: Sequence[Path]) -> list[CellSummary]:
    """The cards of every export in or below these folders."""
    return [item.card for item in read(folders) if item.card]


def _files(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        if not folder.is_dir():
            hint = "name a folder that `kmatrix build --export` wrote"
            raise InputError(f"{folder}: there is no such folder", hint=hint)
        yield from sorted(path.resolve() for path in folder.rglob(f"*{SUFFIX}"))


def _parcel(path: Path) -> PublishItem:
    def wrong(cause: str, hint: str = "export it again") -> InputError:
        return InputError(f"{path}: {cause}", hint=hint)

    value = decoded(path.read_bytes())
    if not isinstance(value, dict):
        raise wrong("the export is damaged: it is not a JSON object")
    if value.get("format") != FORMAT:
        raise wrong(f"its format is {value.get('format')}, and we read {FORMAT}", "upgrade kmatrix")
    try:
        file = _File.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise wrong(f"the export is damaged: {place}: {first['msg']}") from None
    card = CellSummary.from_json(file.card)
    records = [Logged(r, each.log) for each in file.records if (r := read_record(each.record))]
    if (file.card is not None and not card) or len(records) < len(file.records):
        raise wrong("the export is damaged: its card or a record cannot be read")
    if card and file.image not in (None, card.image):
        raise wrong("its image is not the one that its card describes")
    if card and not (aliases.may_move(card.cell) and all(map(aliases.may_be_alias, card.aliases))):
        raise wrong("its cell or an alias has the name of a tag that must not move")
    wheel = path.parent / "wheels" / str(file.wheel_key) / file.wheel if file.wheel else None
    if wheel and not (wheel.is_file() and wheel.resolve() == wheel):
        raise wrong(f"the export is damaged: {wheel} is missing")
    image, base = (_loader(path.parent, each, file) for each in (file.image, file.base))
    name = card.cell if card else file.name
    return PublishItem(name, card, records, image, file.base_key, base, file.wheel_key, wheel)


def _loader(folder: Path, config: str | None, file: _File) -> Loader:
    own = {
        diff_id: Descriptor(LAYER_TYPES[layer.compression], layer.digest, layer.size)
        for diff_id, layer in file.layers.items()
    }
    return lambda: ExportedImage(folder / "blobs", config, own) if config else None
