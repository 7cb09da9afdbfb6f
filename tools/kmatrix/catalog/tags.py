"""Name the tags of a published repository.

Only the tags of the catalogue, of referrers, of caches, of cells and of aliases ever move.
"""

import re
from collections.abc import Iterable

from kmatrix.matrix import aliases
from kmatrix.records import Record
from kmatrix.records.summary import CellSummary
from kmatrix.store import digest

CATALOGUE = aliases.CATALOGUE
NO_FINGERPRINT = "0" * 12  # stands in for a cell that failed before it had a fingerprint

_OF_FINGERPRINT = re.compile(r"(?:image|sbom|card|record)-([0-9a-f]{12})(?:-.+)?")
_OF_CACHES = re.compile(r"cache-([0-9a-f]{12})-[0-9a-f]{16}")


def image(fingerprint: str) -> str:
    """Return the tag of the first image that was published with this fingerprint."""
    return f"image-{fingerprint}"


def base(key: str) -> str:
    """Return the tag of the first base that was published with this key."""
    return f"base-{key}"


def wheel(key: str) -> str:
    """Return the tag of the wheel with this key."""
    return f"wheel-{key}"


def sbom(fingerprint: str) -> str:
    """Return the tag of an image's software bill of materials."""
    return f"sbom-{fingerprint}"


def pushed(key: str, config: str) -> str:
    """Return the tag that one build is pushed to. It tells other publishers of a rival build."""
    return f"pushed-{key}-{config.removeprefix('sha256:')[:16]}"


def record(fingerprint: str, result: Record) -> str:
    """Return a record's tag, which ends in a hash of the record."""
    return f"record-{fingerprint}-{result.check}-{digest(result.to_json())[:16]}"


def card(summary: CellSummary) -> str:
    """Return a card's tag, which ends in a hash of the card."""
    return f"card-{summary.fingerprint or NO_FINGERPRINT}-{digest(summary.to_json())[:16]}"


def cache(family: str, cell: str) -> str:
    """Return the tag of a cell's caches. The cell's name is hashed, since it may fill a tag."""
    return f"cache-{family}-{digest(cell)[:16]}"


def cache_family(tag: str) -> str:
    """Return the family that a tag of caches names. For any other tag it is empty."""
    match = _OF_CACHES.fullmatch(tag)
    return match[1] if match else ""


def referrers(manifest: str) -> str:
    """Return the tag at which clients look for referrers if a registry has no API for them."""
    return manifest.replace(":", "-")


def by_fingerprint(tags: Iterable[str]) -> dict[str, list[str]]:
    """Group the tags that the catalogue is made from by their fingerprint."""
    groups: dict[str, list[str]] = {}
    for tag in sorted(tags):
        match = _OF_FINGERPRINT.fullmatch(tag)
        if match:
            groups.setdefault(match[1], []).append(tag)
    return groups
