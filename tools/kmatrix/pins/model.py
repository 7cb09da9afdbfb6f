"""Pins as values, and which of them are copies that disagree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import InvalidVersion, Version

from kmatrix.errors import InputError
from kmatrix.pins.known import gpus, squeezed
from kmatrix.pins.text import Span
from kmatrix.pins.uses import Kind


@dataclass(frozen=True)
class EnginePin:
    library: str
    repository: str  # OWNER/NAME
    ref: str  # a SHA, a tag, a branch or NAME==VERSION; empty for a clone that is not pinned
    file: str
    line: int
    kind: Kind
    url: str  # as written, if it is
    archs: frozenset[str]  # the GPUs that it is built for, as far as the files say
    dedicated: bool  # its file, stage, variable or condition is named after those
    span: Span  # the bytes to replace
    around: tuple[str, str]  # the parts of the ref that stand elsewhere, such as the v of v${X}
    choices: frozenset[Span]  # the commands for which it is one of several values
    conditional: bool
    needs_name: str
    needs_full_sha: bool
    tied: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def version(self) -> Version | None:
        return None if is_sha(self.ref) else version_of(self.ref.rpartition("==")[2])

    def to_json(self) -> dict[str, Any]:
        named = {"library": self.library, "repository": self.repository or None}
        found = {"ref": self.ref or None, "file": self.file, "line": self.line}
        return named | found | {"kind": self.kind, "archs": sorted(self.archs)}

    def is_copy_of(self, other: "EnginePin") -> bool:
        """Whether the two are meant to be equal."""
        if self.library != other.library or not (self.ref and other.ref):
            return False
        is_its_tag = self.version and other.version and self.repository == other.repository
        if self.kind != other.kind and not is_its_tag:
            return False  # nothing here says which commit a release was built from
        is_choice = self.file == other.file and self.choices & other.choices
        if is_choice and (self.conditional or other.conditional):
            return False
        if self.archs and other.archs:
            return bool(self.archs & other.archs)
        return not (self.dedicated or other.dedicated)

    def agrees_with(self, other: "EnginePin") -> bool:
        if is_sha(self.ref) and is_sha(other.ref):
            return same_commit(self.ref, other.ref)
        if self.kind == other.kind == "pypi":
            names = {squeezed(pin.ref.partition("==")[0]) for pin in (self, other)}
            return len(names) == 1 and self.version == other.version
        repositories = {pin.repository.lower() for pin in (self, other)} - {""}
        same = self.ref == other.ref if self.kind == other.kind else self.version == other.version
        return same and len(repositories) < 2


def is_sha(ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{6,40}", ref))


def same_commit(one: str, other: str) -> bool:
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    return is_sha(shorter) and is_sha(longer) and longer.startswith(shorter)


def version_of(text: str) -> Version | None:
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        return None


@dataclass(frozen=True)
class Conflict:
    library: str
    pins: tuple[EnginePin, ...]

    @property
    def message(self) -> str:
        copies = (f"{pin.place} has {pin.repository}@{pin.ref}" for pin in self.pins)
        return f"the copies of the {self.library} pin disagree: {', '.join(copies)}"

    def to_json(self) -> dict[str, Any]:
        pins = [pin.to_json() for pin in self.pins]
        return {"library": self.library, "message": self.message, "pins": pins}


def _conflicts(pins: Sequence[EnginePin]) -> Iterator[Conflict]:
    """One for each set of pins that disagreements connect."""
    left = list(pins)
    while left:
        group = [left.pop(0)]
        for member in group:  # it grows meanwhile
            rivals = [p for p in left if p.is_copy_of(member) and not p.agrees_with(member)]
            left = [pin for pin in left if pin not in rivals]
            group.extend(rivals)
        if group[1:]:
            yield Conflict(group[0].library, tuple(pin for pin in pins if pin in group))


@dataclass(frozen=True)
class ScanResult:
    pins: tuple[EnginePin, ...]

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return tuple(_conflicts(self.pins))

    def to_json(self) -> dict[str, Any]:
        conflicts = [conflict.to_json() for conflict in self.conflicts]
        return {"pins": [pin.to_json() for pin in self.pins], "conflicts": conflicts}

    def beside(self, engine: "ScanResult") -> "ScanResult":
        """With an engine's pins of the same libraries, as further copies."""
        theirs = [pin for pin in engine.pins if any(map(pin.is_copy_of, self.pins))]
        if not theirs:
            hint = "`kmatrix pins scan` shows what each pins; a wheel has no build files"
            raise InputError("--engine: the two have no pins that can be compared", hint=hint)
        return ScanResult(
            (*self.pins, *(replace(pin, file=f"ENGINE/{pin.file}") for pin in theirs))
        )

    def serving(self, library: str, archs: Iterable[str]) -> list[EnginePin]:
        """A library's pins, without those that are kept for other GPUs."""
        wanted = gpus(" ".join(archs))
        pins = [pin for pin in self.pins if pin.library == library]
        fitting = [pin for pin in pins if not (wanted and pin.archs) or pin.archs & wanted]
        return [
            pin
            for pin in pins
            if pin in fitting
            or not (pin.dedicated or (fitting and not any(map(pin.is_copy_of, fitting))))
        ]

    def choose(self, library: str, archs: Iterable[str] = (), kind: str = "git") -> EnginePin:
        """The engine's pin for these GPUs, in its most exact form; of this kind, if it has one."""
        pins = [pin for pin in self.serving(library, archs) if pin.ref]
        pins = [pin for pin in pins if pin.kind == kind] or pins
        if not pins:
            hint = "`kmatrix pins scan` lists what it pins"
            raise InputError(f"the engine does not pin {library} for these GPUs", hint=hint)
        best = max(pins, key=lambda pin: len(pin.ref))
        if not all(map(best.agrees_with, pins)):
            raise InputError(Conflict(library, tuple(pins)).message, hint="name the REF to take")
        return best
