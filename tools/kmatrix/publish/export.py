"""Write and read exports: plain files that a job with no daemon and no matrix can publish.

An export folder has a JSON file for each cell or base, `blobs/` with the images' configs and
layers and the archives of caches, and `wheels/KEY/` with each wheel.

A cell's file has its card's format, so that a release which cannot read that asks for an upgrade.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from kmatrix.caches import archive
from kmatrix.caches.published import PARTS, PackedCaches, has_caches
from kmatrix.catalog import tags
from kmatrix.catalog.artifacts import LoggedRecord, parse_json
from kmatrix.catalog.published import PublishedImage, PublishedRepository
from kmatrix.daemon import layers
from kmatrix.errors import InputError, KmatrixError, MachineError
from kmatrix.files import MAX_JSON_BYTES, read_limited
from kmatrix.matrix import aliases
from kmatrix.publish.image_sources import DaemonImage, ExportedImage
from kmatrix.publish.item import ImageLoader, PublishItem
from kmatrix.records import format1
from kmatrix.records.summary import CellSummary, read_record
from kmatrix.registry import Descriptor
from kmatrix.registry.manifest import LAYER_TYPES
from kmatrix.store import file_digest, write_atomic

FORMATS = (1, 2, 3)
SUFFIX = ".kmatrix.json"

# These become file names, so the patterns keep an export from naming files outside its folder.
_Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
_Key = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
_WheelName = Annotated[str, Field(pattern=r"^[\w.+!-]+\.whl$")]


class _Layer(BaseModel):
    """A compressed layer in `blobs/`."""

    digest: _Digest
    size: int
    compression: Literal["gzip", "zstd"]


class _Record(BaseModel):
    """A record as JSON, with the end of its log."""

    record: Any
    log: str = ""


class _Caches(BaseModel):
    """A cell's caches, whose archives are in `blobs/`."""

    family: _Key
    archives: dict[str, _Digest]  # by part


class _ExportFile(BaseModel):
    """The JSON file of one cell or base."""

    format: int
    name: str
    card: Any = None
    records: list[_Record] = []
    # Those of checks that the first readers of format 1 do not know, and would call damaged.
    newer_records: list[_Record] = []
    image: _Digest | None = None  # a config digest, as are `base` and `engine`
    base_key: _Key | None = None
    base: _Digest | None = None
    engine_key: _Key | None = None
    engine: _Digest | None = None
    layers: dict[_Digest, _Layer] = {}  # by diff id
    wheel_key: _Key | None = None
    wheel: _WheelName | None = None
    more_wheels: dict[_Key, _WheelName] = {}  # of a stack's other libraries
    caches: _Caches | None = None


@dataclass(frozen=True)
class Exporter:
    """Writes items to a folder, without what `remote` has and without images that did not pass."""

    folder: Path
    remote: PublishedRepository | None
    on_step: Callable[[str, str], None]  # gets an item's name and what is being done
    saved: dict[str, layers.SavedLayer] = field(default_factory=dict)  # cells share their base's

    def write(self, item: PublishItem) -> Path:
        """Export one item, and return the path of its JSON file."""
        card = item.card
        file = _ExportFile(
            format=card.format if card else 1, name=item.name, base_key=item.base_key
        )
        if card:
            file.card = card.to_json()
            for logged in item.records:
                is_known = logged.record.check in format1.KNOWN_CHECKS
                records = file.records if is_known else file.newer_records
                records.append(_Record(record=logged.record.to_json(), log=logged.log))
        if not card or (card.verdict.verified and self._lacks(tags.image(str(card.fingerprint)))):
            self._add_images(file, item)
            self._add_wheels(file, item)
        if card and card.verdict.verified:
            self._add_caches(file, item)
        kind = "cell" if card else "base"
        path = self.folder / f"{kind}-{item.name}{SUFFIX}"
        write_atomic(path, json.dumps(file.model_dump(), indent=1, sort_keys=True) + "\n")
        return path

    def _lacks(self, tag: str) -> bool:
        return not self.remote or tag not in self.remote.tags

    def _add_wheels(self, file: _ExportFile, item: PublishItem) -> None:
        for key, wheel in item.wheels.items():
            if not self._lacks(tags.wheel(key)):
                continue
            target = self.folder / "wheels" / key
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(wheel, target / wheel.name)
            if file.wheel:
                file.more_wheels[key] = wheel.name
            else:
                file.wheel_key, file.wheel = key, wheel.name

    def _add_caches(self, file: _ExportFile, item: PublishItem) -> None:
        """Export the cell's caches. It can be published without them, so a fault is only shown."""
        blobs = self.folder / "blobs"
        try:
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                packed = item.load_caches(self.remote, Path(scratch))
                if not packed:
                    return
                blobs.mkdir(exist_ok=True)
                digests = {}
                for part, path in packed.archives.items():
                    digests[part] = f"sha256:{path.rename(blobs / file_digest(path)).name}"
                file.caches = _Caches(family=packed.family, archives=digests)
        except KmatrixError as error:
            self.on_step(item.name, f"its caches are left out: {error.message}")

    def _add_images(self, file: _ExportFile, item: PublishItem) -> None:
        """Export the item's image, and its base and its engine unless those are published."""
        published_base = self._published(item.base_key)
        published_engine = self._published(item.engine_key)
        published_stack = self.remote.stack_below(item.card) if self.remote and item.card else None
        image = item.load_image()
        base = None if published_base or published_engine else item.load_base()
        engine = None if published_engine else item.load_engine()
        if item.card and not image:
            raise MachineError(f"the image of {item.name} was removed", hint="build it again")
        file.image = image.config if image else None
        file.base = base.config if base else None
        file.engine_key = item.engine_key
        file.engine = engine.config if engine else None
        sources = [source for source in (image, base, engine) if isinstance(source, DaemonImage)]
        if sources:
            self.on_step(item.name, "exporting its layers")
            file.layers = self._save_layers(
                sources, published_stack or published_engine or published_base
            )

    def _published(self, key: str | None) -> PublishedImage | None:
        return self.remote.base(key) if self.remote and key else None

    def _save_layers(
        self, sources: Sequence[DaemonImage], published_base: PublishedImage | None
    ) -> dict[str, _Layer]:
        """Save the layers that are not yet published or saved, and return those in the folder."""
        published = published_base.layers if published_base else {}
        known = {diff_id: layer.digest for diff_id, layer in published.items()}
        known |= {diff_id: layer.digest for diff_id, layer in self.saved.items()}
        images = {source.config: source.image for source in sources}
        self.saved.update(layers.save(sources[0].daemon, images, self.folder / "blobs", known))
        return {
            diff_id: _Layer(digest=layer.digest, size=layer.size, compression=layer.compression)
            for diff_id, layer in self.saved.items()
            if any(diff_id in image.layers for image in images.values())
        }


def read(folders: Sequence[Path]) -> list[PublishItem]:
    """Return the items of every export in or below these folders: bases, then the oldest cell."""
    items = [_read_item(path) for path in dict.fromkeys(_find_files(folders))]
    return sorted(items, key=lambda item: item.card.created if item.card else "")


def exported(folders: Sequence[Path]) -> list[CellSummary]:
    """Return the cards of every export in or below these folders."""
    return [item.card for item in read(folders) if item.card]


def _find_files(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        if not folder.is_dir():
            hint = "name a folder that `kmatrix build --export` wrote"
            raise InputError(f"{folder}: there is no such folder", hint=hint)
        yield from sorted(path.resolve() for path in folder.rglob(f"*{SUFFIX}"))


def _read_item(path: Path) -> PublishItem:
    """Read and check one JSON file. It is not trusted, as its job has run upstream's code."""
    file = _parse(path)
    card = CellSummary.from_json(file.card)
    records = []
    for entry in (*file.records, *file.newer_records):
        record = read_record(entry.record)
        if record:
            records.append(LoggedRecord(record, entry.log))
    # A later release may have put records of its own new checks among the newer ones.
    lacks_record = any(not read_record(entry.record) for entry in file.records)
    if (file.card is not None and not card) or lacks_record:
        raise _invalid(path, "the export is damaged: its card or a record cannot be read")
    if card and file.image not in (None, card.image):
        raise _invalid(path, "its image is not the one that its card describes")
    if card and not (aliases.may_move(card.cell) and all(map(aliases.may_be_alias, card.aliases))):
        raise _invalid(path, "its cell or an alias has the name of a tag that must not move")
    return PublishItem(
        name=card.cell if card else file.name,
        card=card,
        records=records,
        load_image=_image_loader(path.parent, file.image, file),
        base_key=file.base_key,
        load_base=_image_loader(path.parent, file.base, file),
        engine_key=file.engine_key,
        load_engine=_image_loader(path.parent, file.engine, file),
        wheels=_wheels(path, file),
        load_caches=partial(_load_caches, path, file.caches, card),
    )


def _load_caches(
    path: Path,
    caches: _Caches | None,
    card: CellSummary | None,
    remote: PublishedRepository | None,
    _scratch: Path,
) -> PackedCaches | None:
    """Return the caches that a JSON file names. Each must be a plain file with the right hash."""
    if not caches or not card:
        return None
    if remote and has_caches(remote, caches.family, card.cell, str(card.fingerprint)):
        return None
    archives = {}
    for part in caches.archives.keys() & PARTS:
        name = caches.archives[part].removeprefix("sha256:")
        blob = archives[part] = path.parent / "blobs" / name
        is_plain = blob.is_file() and blob.resolve() == blob
        if not (is_plain and blob.stat().st_size <= archive.MAX_PACKED_BYTES):
            raise _invalid(path, f"the export is damaged: {blob} is missing or too large")
        if file_digest(blob) != name:
            raise _invalid(path, f"the export is damaged: {blob} has another hash")
    return PackedCaches(caches.family, archives) if archives else None


def _wheels(path: Path, file: _ExportFile) -> dict[str, Path]:
    """Return the wheels that a JSON file names, by key. Each must be a plain file."""
    first = {str(file.wheel_key): file.wheel} if file.wheel else {}
    wheels = {}
    for key, name in (first | file.more_wheels).items():
        wheel = wheels[key] = path.parent / "wheels" / key / name
        # A symbolic link would publish some other file of this machine.
        if not (wheel.is_file() and wheel.resolve() == wheel):
            raise _invalid(path, f"the export is damaged: {wheel} is missing")
    return wheels


def _parse(path: Path) -> _ExportFile:
    value = parse_json(read_limited(path, MAX_JSON_BYTES))
    if not isinstance(value, dict):
        raise _invalid(path, "the export is damaged: it is not a JSON object")
    if value.get("format") not in FORMATS:
        cause = f"its format is {value.get('format')}, and we read up to {FORMATS[-1]}"
        raise _invalid(path, cause, hint="upgrade kmatrix")
    try:
        return _ExportFile.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise _invalid(path, f"the export is damaged: {place}: {first['msg']}") from None


def _image_loader(folder: Path, config: str | None, file: _ExportFile) -> ImageLoader:
    descriptors = {
        diff_id: Descriptor(LAYER_TYPES[layer.compression], layer.digest, layer.size)
        for diff_id, layer in file.layers.items()
    }
    return lambda: ExportedImage(folder / "blobs", config, descriptors) if config else None


def _invalid(path: Path, cause: str, hint: str = "export it again") -> InputError:
    return InputError(f"{path}: {cause}", hint=hint)
