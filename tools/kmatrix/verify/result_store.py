"""What the store remembers: records, which image a fingerprint became, and why one did not."""

from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from kmatrix.records import Record, Status
from kmatrix.store import Store, digest

if TYPE_CHECKING:
    from kmatrix.matrix.cells import Cell

_Note = TypeVar("_Note", "Built", "Setback")


@dataclass(frozen=True)
class Built:
    config: str  # the image's config digest
    tags: list[str]
    wheel: str | None  # a path inside the store
    notes: list[str]


@dataclass(frozen=True)
class Setback:
    status: Status
    reason: str
    fingerprint: str | None
    log: str | None = None
    shell: str = ""


@dataclass(frozen=True)
class ResultStore:
    store: Store

    def add(self, record: Record) -> None:
        """Named by its content, so records are never overwritten and merging is copying."""
        value = record.to_json()
        name = f"{record.key}.{digest(value)[:16]}.json"
        self.store.write_json("records", record.image.removeprefix("sha256:"), name, value=value)

    def records(self, image: str, key: str = "*") -> list[Record]:
        """An image's records: all, or those of one check or one key."""
        folder = image.removeprefix("sha256:")
        paths = sorted(self.store.path("records", folder).glob(f"{key}.*.json"))
        read = (Record.from_json(self.store.read_json("records", folder, p.name)) for p in paths)
        return [record for record in read if record]

    def latest(self, image: str, key: str) -> Record | None:
        return max(self.records(image, key), key=lambda record: record.created, default=None)

    def built(self, fingerprint: str) -> Built | None:
        return _read(Built, self.store.read_json("images", f"{fingerprint}.json"))

    def note_built(self, fingerprint: str, built: Built) -> None:
        if built != self.built(fingerprint):
            self.store.write_json("images", f"{fingerprint}.json", value=asdict(built))

    def forget_tag(self, fingerprint: str, tag: str) -> None:
        if built := self.built(fingerprint):
            self.note_built(fingerprint, replace(built, tags=[t for t in built.tags if t != tag]))

    def forget_built(self, fingerprint: str) -> None:
        self.store.path("images", f"{fingerprint}.json").unlink(missing_ok=True)

    def setback(self, cell: "Cell", fingerprint: str | None) -> Setback | None:
        found = _read(Setback, self.store.read_json("setbacks", _name(cell)))
        return found if found and found.fingerprint in (None, fingerprint) else None

    def note_setback(self, cell: "Cell", setback: Setback | None) -> None:
        if setback:
            self.store.write_json("setbacks", _name(cell), value=asdict(setback))
        else:
            self.store.path("setbacks", _name(cell)).unlink(missing_ok=True)


def _name(cell: "Cell") -> str:
    """By what was declared, since a cell that stopped early has no fingerprint."""
    base = cell.base.model_dump(exclude_defaults=True)
    declared: list[object] = []
    for library in cell.libraries:
        pin = library.pin.model_dump(exclude_defaults=True)
        declared += [library.recipe.name, [library.source.spec, pin, base]]
    return f"{digest(declared)[:24]}.json"


def _read(kind: type[_Note], value: Any) -> _Note | None:
    try:
        return kind(**{each.name: value[each.name] for each in fields(kind)})
    except (KeyError, TypeError):
        return None
