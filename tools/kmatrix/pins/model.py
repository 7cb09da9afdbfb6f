"""Describe the pins found in an engine, and tell which of them are copies that disagree."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.version import InvalidVersion, Version

from kmatrix.errors import InputError
from kmatrix.pins.known import gpus_in, normalised, platforms_in
from kmatrix.pins.text import Span
from kmatrix.pins.uses import PinKind

_GITHUB = "https://github.com"


@dataclass(frozen=True)
class EnginePin:
    """One place in an engine's files where a library's version is written."""

    library: str
    kind: PinKind
    repository: str  # OWNER/NAME
    url: str  # the repository's URL, if the files spell it out
    ref: str  # a SHA, a tag, a branch or NAME==VERSION; empty for a clone that is not pinned
    file: str
    line: int
    span: Span  # the bytes to replace
    around: tuple[str, str]  # the parts of the ref that stand elsewhere, such as the v of v${X}
    archs: frozenset[str]  # the GPUs that it is built for, as far as the files say
    gpu_specific: bool  # its file, stage, variable or condition is named after those GPUs
    commands: frozenset[Span]  # those that use it
    conditional: bool  # it takes effect only in some arm of an `if` or a `case`
    # What limits the version that could be written here; see `PinUse`.
    needs_name: str
    needs_full_sha: bool
    tied_to: str
    platform: str  # such as cuda, rocm or cpu
    is_companion: bool  # it is of a distribution that only follows the library's version
    is_locked: bool  # it stands in a lock file, which only its own tool should write
    is_in_cmake: bool  # only CMake fetches it, for the engine's own build
    ignored: str  # the reason that a comment gives for leaving it out, if one does
    local_version: str  # the `rocm7` of 1.0+rocm7, which is neither compared nor rewritten

    @property
    def place(self) -> str:
        """Return FILE:LINE."""
        return f"{self.file}:{self.line}"

    @property
    def is_generated(self) -> bool:
        """Return whether a tool wrote this copy, from another one."""
        return self.is_locked or self.file.endswith("PKG-INFO")

    @property
    def label(self) -> str:
        """Return NAME==VERSION for a release, and OWNER/NAME@REF for a repository."""
        return self.ref if self.kind == "pypi" else f"{self.repository}@{self.ref}"

    @property
    def full_ref(self) -> str:
        """Return the ref with its local version, which may tell a fork's build from the release."""
        return f"{self.ref}+{self.local_version}" if self.local_version else self.ref

    @property
    def clone_url(self) -> str:
        """Return where a git pin is cloned from. A file that gives only OWNER/NAME means GitHub."""
        url = self.url.removeprefix("git+") or f"{_GITHUB}/{self.repository}"
        # GitHub serves archives from a host of its own, which serves no clones.
        return url.replace("https://codeload.github.com", _GITHUB)

    @property
    def distribution(self) -> str:
        """Return the NAME of a release's NAME==VERSION."""
        return self.ref.partition("==")[0]

    @property
    def version(self) -> Version | None:
        """Return the version number of a release or a tag, or None if the ref has none."""
        return None if is_sha(self.ref) else public_version(bare_ref(self.ref))

    def to_json(self) -> dict[str, Any]:
        """Return the pin as `kmatrix pins --json` prints it."""
        return {
            "library": self.library,
            "repository": self.repository or None,
            "ref": self.ref or None,
            "file": self.file,
            "line": self.line,
            "kind": self.kind,
            "archs": sorted(self.archs),
            "platform": self.platform,
            "ignored": self.ignored or None,
        }

    def shares_command_with(self, other: "EnginePin") -> bool:
        """Return whether the two stand in one file, and are possible values for one command."""
        return self.file == other.file and bool(self.commands & other.commands)

    def is_copy_of(self, other: "EnginePin") -> bool:
        """Return whether the two pins are meant to be equal."""
        if self.library != other.library or not (self.ref and other.ref):
            return False
        if self.ignored or other.ignored or self.platform != other.platform:
            return False
        # Nothing says which commit a release was built from, except a tag with a version number.
        both_numbered = self.version and other.version and self.repository == other.repository
        if self.kind != other.kind and not both_numbered:
            return False
        # Values that a condition chooses between differ on purpose.
        if self.shares_command_with(other) and (self.conditional or other.conditional):
            return False
        if self.archs and other.archs:
            return bool(self.archs & other.archs)
        return not (self.gpu_specific or other.gpu_specific)

    def agrees_with(self, other: "EnginePin") -> bool:
        """Return whether the two pins name the same code."""
        if is_sha(self.ref) and is_sha(other.ref):
            return same_commit(self.ref, other.ref)
        if self.kind == other.kind == "pypi":
            same_name = normalised(self.distribution) == normalised(other.distribution)
            return (
                same_name or self.is_companion or other.is_companion
            ) and self.version == other.version
        # Unlike a SHA, a tag or a branch can mean something else in another fork.
        repositories = {self.repository.lower(), other.repository.lower()} - {""}
        if len(repositories) > 1:
            return False
        return self.ref == other.ref if self.kind == other.kind else self.version == other.version


def bare_ref(ref: str) -> str:
    """Return the VERSION of NAME==VERSION, and a git ref unchanged."""
    return ref.rpartition("==")[2]


def is_sha(ref: str) -> bool:
    """Return whether a ref looks like a full or abbreviated SHA."""
    return bool(re.fullmatch(r"[0-9a-fA-F]{6,40}", ref))


def same_commit(one: str, other: str) -> bool:
    """Return whether both are SHAs, and one equals or abbreviates the other."""
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    return is_sha(shorter) and is_sha(longer) and longer.startswith(shorter)


def public_version(text: str) -> Version | None:
    """Return a version without a local part such as `+cu129`, or None if it is not a version."""
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        return None


@dataclass(frozen=True)
class Conflict:
    """Copies of one pin that disagree."""

    library: str
    pins: tuple[EnginePin, ...]

    @property
    def message(self) -> str:
        """Return a sentence that lists the copies."""
        copies = (f"{pin.place} has {pin.label}" for pin in self.pins)
        return f"the copies of the {self.library} pin disagree: {', '.join(copies)}"

    def to_json(self) -> dict[str, Any]:
        """Return the conflict as `kmatrix pins scan --json` prints it."""
        pins = [pin.to_json() for pin in self.pins]
        return {"library": self.library, "message": self.message, "pins": pins}


def _conflicts(pins: Sequence[EnginePin]) -> Iterator[Conflict]:
    """Yield one conflict for each group of pins that are connected by disagreements."""
    remaining = list(pins)
    while remaining:
        group = [remaining.pop(0)]
        for member in group:  # the group grows as we go
            disagreeing = [
                pin for pin in remaining if pin.is_copy_of(member) and not pin.agrees_with(member)
            ]
            remaining = [pin for pin in remaining if pin not in disagreeing]
            group.extend(disagreeing)
        if len(group) > 1:
            yield Conflict(group[0].library, tuple(pin for pin in pins if pin in group))


@dataclass(frozen=True)
class UnreadFile:
    """A file or a folder that may hold a pin, and was not read in full."""

    file: str
    reason: str

    @property
    def message(self) -> str:
        """Return a sentence that names it and gives the reason."""
        return f"{self.to_json()['file']} is not read: {self.reason}"

    def to_json(self) -> dict[str, str]:
        """Return it as `kmatrix pins --json` prints it. Its name may not be valid UTF-8."""
        name = self.file.encode(errors="surrogateescape").decode(errors="replace")
        return {"file": name, "reason": self.reason}


@dataclass(frozen=True)
class ScanResult:
    """All the pins in one tree, and the files in which more may be."""

    pins: tuple[EnginePin, ...]
    unread: tuple[UnreadFile, ...] = ()
    warnings: tuple[str, ...] = ()
    # For each kind of file that has no reader, those that seem to hold a pin.
    passed_over: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Where each project is pinned that seems to hold kernels, and is none of the libraries.
    unknown: Mapping[str, str] = field(default_factory=dict)
    is_of_wheel: bool = False  # so the tree lacks the engine's build files

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """Return the groups of copies that disagree."""
        return tuple(_conflicts(self.pins))

    def to_json(self) -> dict[str, Any]:
        """Return the document that `kmatrix pins scan --json` prints."""
        return {
            "pins": [pin.to_json() for pin in self.pins],
            "conflicts": [conflict.to_json() for conflict in self.conflicts],
            "unread": [file.to_json() for file in self.unread],
            "warnings": list(self.warnings),
            "passed_over": dict(self.passed_over),
            "unknown": dict(self.unknown),
        }

    def require_whole(self, hint: str) -> None:
        """Raise InputError if any file was not read."""
        if self.unread:
            raise InputError("\n  ".join(file.message for file in self.unread), hint=hint)

    def with_copies_from(self, engine: "ScanResult") -> "ScanResult":
        """Add those of an engine's pins that ours should equal, with ENGINE/ before their paths."""
        copies = [pin for pin in engine.pins if any(map(pin.is_copy_of, self.pins))]
        theirs = (replace(each, file=f"ENGINE/{each.file}") for each in engine.unread)
        unread = (*self.unread, *theirs)
        if not copies and not unread:
            hint = "`kmatrix pins scan` shows what each pins; a wheel has no build files"
            raise InputError("--engine: the two have no pins that can be compared", hint=hint)
        marked = (replace(pin, file=f"ENGINE/{pin.file}") for pin in copies)
        return replace(self, pins=(*self.pins, *marked), unread=unread)

    def for_gpus(self, library: str, archs: Iterable[str]) -> list[EnginePin]:
        """Return a library's pins, without those that are kept for other GPUs than `archs`."""
        wanted = gpus_in(" ".join(archs))
        pins = [pin for pin in self.pins if pin.library == library and not pin.ignored]
        if wanted:
            pins = [pin for pin in pins if pin.platform in platforms_in(" ".join(wanted))]
        matching = [pin for pin in pins if not wanted or not pin.archs or pin.archs & wanted]

        def applies(pin: EnginePin) -> bool:
            if pin in matching:
                return True
            if pin.gpu_specific:
                return False
            # This pin is only built for other GPUs by default. It still counts if there is no
            # better one, or if it has to stay equal to one.
            return not matching or any(map(pin.is_copy_of, matching))

        return list(filter(applies, pins))

    def main_pin(self, library: str, platforms: Iterable[str]) -> EnginePin | None:
        """Return the pin that most users get, on the first of `platforms` that has one.

        Unlike `choose`, this has an answer even if the copies disagree.
        """
        usable = [
            pin
            for pin in self.pins
            if pin.library == library and pin.ref and not (pin.ignored or pin.is_companion)
        ]
        by_platform = ([pin for pin in usable if pin.platform == name] for name in platforms)
        candidates: list[EnginePin] = next(filter(None, by_platform), [])

        def rank(pin: EnginePin) -> tuple[bool, bool, int, bool, int]:
            copies = sum(map(pin.agrees_with, candidates))
            is_written = not pin.is_generated
            return not pin.gpu_specific, pin.kind == "pypi", copies, is_written, len(pin.ref)

        return max(candidates, key=rank, default=None)

    def choose(self, library: str, archs: Iterable[str] = (), kind: str = "git") -> EnginePin:
        """Return the engine's pin for these GPUs, in its longest form and preferably of `kind`.

        Raise InputError if it has none, if its copies disagree, or if one may have been missed.
        """
        self.require_whole(hint="name the REF to take")
        pins = [pin for pin in self.for_gpus(library, archs) if pin.ref]
        pins = [pin for pin in pins if pin.kind == kind] or pins
        if not pins:
            hint = "`kmatrix pins scan` lists what it pins"
            raise InputError(f"the engine does not pin {library} for these GPUs", hint=hint)
        longest = max(pins, key=lambda pin: (not pin.is_companion, len(pin.ref)))
        if not all(map(longest.agrees_with, pins)):
            raise InputError(Conflict(library, tuple(pins)).message, hint="name the REF to take")
        return longest
