"""Records, cards and wheels as OCI artifacts."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kmatrix.records import ON_DEVICE, Record
from kmatrix.records.summary import BUILD_LOG, CellSummary, CheckKey
from kmatrix.registry import Artifact, Descriptor, Layer
from kmatrix.store import digest

RECORD = "application/vnd.kmatrix.record.v1"
CARD = "application/vnd.kmatrix.card.v1"
WHEEL = "application/vnd.kmatrix.wheel.v1"
CATALOGUE = "application/vnd.kmatrix.catalogue.v1"


@dataclass(frozen=True)
class Logged:
    """A record, with the end of its log if it failed."""

    record: Record
    log: str = ""


def json_layer(value: Any, title: str) -> Layer:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return Layer(text.encode(), "application/json", title)


def decoded(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return None


def record(found: Logged, subject: Descriptor | None) -> Artifact:
    layers = [json_layer(found.record.to_json(), "record.json")]
    if found.log:
        layers.append(Layer(found.log.encode(errors="replace"), "text/plain", "log.txt"))
    facts = {"kmatrix.check": found.record.check, "kmatrix.image": found.record.image}
    return Artifact(RECORD, layers, subject, facts)


def card(bare: CellSummary, subject: Descriptor | None) -> Artifact:
    layer = json_layer(bare.to_json(), "card.json")
    return Artifact(CARD, [layer], subject, {"kmatrix.cell": bare.cell})


def wheel(path: Path) -> Artifact:
    return Artifact(WHEEL, [Layer(path, "application/zip", path.name)])


def stripped(full: CellSummary) -> CellSummary:
    """As it is stored: records have tags of their own, and a repository may be copied."""
    asked = dict(full.asked)
    if on_device := asked.get(ON_DEVICE):
        asked[ON_DEVICE] = CheckKey(on_device.code, reason=on_device.reason)
    logs = {name: tail for name, tail in full.logs.items() if name == BUILD_LOG}
    return replace(full, records=(), logs=logs, asked=asked, repository=None, superseded=False)


def content(full: CellSummary) -> str:
    """The same for two cards that say the same, whoever made them and when."""
    return digest(replace(stripped(full), created="", notes=(), logs={}).to_json())[:16]
