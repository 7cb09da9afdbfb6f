"""Cards from this machine's store, from a registry's catalogue and from exports. No daemon."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from kmatrix.errors import KmatrixError
from kmatrix.matrix.cells import Cell, Matrix
from kmatrix.matrix.source import Source, without_credentials
from kmatrix.project.project import NotLocked, OfflineResolver
from kmatrix.records import ExcuseRule, Record
from kmatrix.records.summary import (
    BUILD_LOG,
    CellSummary,
    CheckKey,
    EngineSummary,
    NoImageReason,
    own_labels,
)
from kmatrix.store import Store
from kmatrix.verify.requests import questions
from kmatrix.verify.result_store import ResultStore

_WHERE = ("repository", "manifest", "size", "require_cuda")
_TAIL_BYTES, _TAIL_LINES = 16_000, 200


def local(known: OfflineResolver, cells: Sequence[Cell]) -> list[CellSummary]:
    """One for each cell, with the status that `list` gives it."""
    return [_local(known, cell) for cell in cells]


def planned(known: OfflineResolver, cell: Cell) -> CellSummary:
    """What the matrix and its lock say of a cell, with no image and no records."""
    card = replace(_declared(known.project.matrix, cell), fingerprint=known.plan(cell).fingerprint)
    return replace(card, asked=_asked(known, cell))


def merged(cards: Iterable[CellSummary]) -> list[CellSummary]:
    """Cards from several places as one set: records are pooled, and each cell has one current."""
    cards = list(cards)
    records = [record for card in cards for record in card.records]
    kept: dict[tuple[str, str | None, bool], CellSummary] = {}
    current: dict[str, CellSummary] = {}
    for card in sorted(cards, key=lambda c: (not c.superseded, _has_news(c), c.created)):
        kept[card.cell, card.image, card.superseded] = current[card.cell] = card
    result = []
    for card in kept.values():
        twins = [each for each in cards if card.image and each.image == card.image]
        pooled = replace(
            card.with_records(records),
            logs={k: v for each in (*twins, card) for k, v in each.logs.items()},
            superseded=card.superseded or card is not current[card.cell],
        )
        if there := next((each for each in twins if each.manifest), None):
            pooled = replace(pooled, **{name: getattr(there, name) for name in (*_WHERE, "labels")})
        if not pooled.superseded or pooled.reference or card is current[card.cell]:
            result.append(pooled)
    return result


def _has_news(card: CellSummary) -> bool:
    return bool(card.image) or card.status == "failed"


def note_labels(store: Store, config: str, labels: dict[str, str]) -> None:
    """Keep what a card says of an image, for when there is no daemon to ask."""
    name, ours = f"{config.removeprefix('sha256:')}.json", own_labels(labels)
    if store.read_json("labels", name) != ours:
        store.write_json("labels", name, value=ours)


def note_published(store: Store, card: CellSummary) -> None:
    """So that a report from this store can say how to pull the image."""
    name = f"{str(card.image).removeprefix('sha256:')}.json"
    facts = {key: getattr(card, key) for key in _WHERE}
    if store.read_json("published", name) != facts:
        store.write_json("published", name, value=facts)


def record_first_seen(store: Store, cell: str, fingerprint: str) -> None:
    if (store.read_json("meanings", f"{cell}.json") or {}).get("fingerprint") != fingerprint:
        value = {"fingerprint": fingerprint, "since": now()}
        store.write_json("meanings", f"{cell}.json", value=value)


def first_seen(store: Store, card: CellSummary) -> str:
    """When this machine first took the cell to mean the card's fingerprint."""
    noted = store.read_json("meanings", f"{card.cell}.json") or {}
    return str(noted["since"]) if noted and noted["fingerprint"] == card.fingerprint else now()


def log_tail(store: Store, name: str | None) -> str:
    """A record may come from another machine, so only a file among our logs is read."""
    path = store.path(name or "").resolve()
    if path.parent != store.path("logs").resolve() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return without_credentials("\n".join(lines[-_TAIL_LINES:]))


def has_failed(record: Record) -> bool:
    return any(case.status == "failed" and case.required for case in record.cases)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _local(known: OfflineResolver, cell: Cell) -> CellSummary:
    store = known.project.store
    result_store, card = ResultStore(store), _declared(known.project.matrix, cell)
    try:
        card = replace(card, fingerprint=(fingerprint := known.plan(cell).fingerprint))
        card = replace(card, asked=_asked(known, cell))
        if built := result_store.built(fingerprint):
            name = f"{built.config.removeprefix('sha256:')}.json"
            labels, where = (store.read_json(kind, name) for kind in ("labels", "published"))
            card = replace(card, **{key: where[key] for key in _WHERE if key in (where or {})})
            card = replace(card, image=built.config, labels=labels or {}, notes=tuple(built.notes))
            card = card.with_records(result_store.records(built.config))
            tails = ((r.check, log_tail(store, r.log)) for r in card.records if has_failed(r))
            return replace(card, logs={check: tail for check, tail in tails if tail})
    except NotLocked:
        pass
    except KmatrixError as error:
        return replace(card, setback=NoImageReason("unbuilt", str(error)))
    setback = result_store.setback(cell, card.fingerprint)
    if not setback:
        return replace(card, setback=NoImageReason("unbuilt"))
    stop = NoImageReason("failed" if setback.status == "failed" else "skipped", setback.reason)
    tail = log_tail(store, setback.log)
    return replace(card, setback=stop, logs={BUILD_LOG: tail} if tail else {})


def _declared(matrix: Matrix, cell: Cell) -> CellSummary:
    (library,) = cell.libraries  # a card of format 1 describes one library
    base, pin = cell.base, library.pin
    return CellSummary(
        cell.id,
        library.recipe.name,
        library.pin_name,
        cell.base_name,
        base.platform,
        tuple(base.archs),
        base.cpu,
        base.toolchain,
        source=_label(library.source),
        aliases=tuple(sorted(tag for tag, name in matrix.file.aliases.items() if name == cell.id)),
        engines=tuple(_engine(name, each, cell) for name, each in matrix.engines.items()),
        required=(*library.recipe.spec.required, *(["contract"] if pin.serves else [])),
        excuses=tuple(ExcuseRule(each.check, each.case, each.reason) for each in pin.excuses),
        created=now(),
    )


def _engine(name: str, source: Source, cell: Cell) -> EngineSummary:
    if source.kind == "pypi":
        package, _, version = source.location.partition("==")
    else:
        package, version = re.split(r"[-_.\d]", name)[0], ""
    return EngineSummary(name, package.lower(), version, _label(source), cell.serves(name))


def _label(source: Source) -> str:
    """Others read this: no token in a URL's query, and no path of this machine."""
    is_private = source.is_local_file and Path(source.location).is_absolute()
    return Path(source.location).name if is_private else source.label.partition("?")[0]


def _asked(known: OfflineResolver, cell: Cell) -> dict[str, CheckKey]:
    return {
        check: CheckKey(reason=each) if isinstance(each, str) else CheckKey(each.code, each.key)
        for check, each in questions(cell, known.engines(cell)).items()
    }
