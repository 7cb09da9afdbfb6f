"""The tags of a repository. Only the catalogue, referrers, cells and aliases ever move."""

import re
from collections.abc import Iterable

from kmatrix.matrix import aliases
from kmatrix.records import Record
from kmatrix.records.summary import CellSummary
from kmatrix.store import digest

CATALOGUE = aliases.CATALOGUE
NO_FINGERPRINT = "0" * 12  # of a cell that stopped before it had one

_OF_FINGERPRINT = re.compile(r"(?:image|sbom|card|record)-([0-9a-f]{12})(?:-.+)?")


def image(fingerprint: str) -> str:
    return f"image-{fingerprint}"


def base(key: str) -> str:
    return f"base-{key}"


def wheel(key: str) -> str:
    return f"wheel-{key}"


def sbom(fingerprint: str) -> str:
    return f"sbom-{fingerprint}"


def pushed(key: str, config: str) -> str:
    """An image's own tag. It is also a claim to be the first under its key."""
    return f"pushed-{key}-{config.removeprefix('sha256:')[:16]}"


def record(fingerprint: str, found: Record) -> str:
    return f"record-{fingerprint}-{found.check}-{digest(found.to_json())[:16]}"


def card(described: CellSummary) -> str:
    return f"card-{described.fingerprint or NO_FINGERPRINT}-{digest(described.to_json())[:16]}"


def referrers(manifest: str) -> str:
    """Where the distribution spec looks when a registry has no referrers API."""
    return manifest.replace(":", "-")


def by_fingerprint(tags: Iterable[str]) -> dict[str, list[str]]:
    """The tags that the catalogue is made from."""
    groups: dict[str, list[str]] = {}
    for tag in sorted(tags):
        if match := _OF_FINGERPRINT.fullmatch(tag):
            groups.setdefault(match[1], []).append(tag)
    return groups
