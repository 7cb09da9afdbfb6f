"""Write our pins over an engine's copies: their bytes and no others, in every file or in none."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kmatrix.errors import InputError
from kmatrix.pins.known import repository_of, squeezed
from kmatrix.pins.model import EnginePin, ScanResult, is_sha, same_commit, version_of
from kmatrix.pins.ours import Ours
from kmatrix.pins.uses import BY_NAME


@dataclass(frozen=True)
class Edit:
    pin: EnginePin
    ref: str
    refusal: str = ""

    @property
    def text(self) -> str:
        before, after = self.pin.around
        return self.ref.rpartition("==")[2].removeprefix(before).removesuffix(after)

    def to_json(self) -> dict[str, Any]:
        return self.pin.to_json() | {"to": self.ref, "refusal": self.refusal or None}


@dataclass
class SyncPlan:
    edits: list[Edit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    current: int = 0

    @property
    def refusals(self) -> list[str]:
        return [f"{edit.pin.place}: {edit.refusal}" for edit in self.edits if edit.refusal]


def plan(found: ScanResult, chosen: Sequence[Ours]) -> SyncPlan:
    made = SyncPlan()
    takers: dict[EnginePin, Ours] = {}
    for ours in chosen:
        copies = _copies(found, ours)
        for pin in copies:
            if (other := takers.setdefault(pin, ours)) is not ours:
                raise InputError(
                    f"{pin.place}: both {other.name} and {ours.name} are for this copy"
                )
        # SHAs of our tag's commit may stay, unless the tag would then stand beside them.
        settled = all(same_commit(pin.ref, ours.commit) for pin in copies)
        edits = [] if settled else [edit for pin in copies if (edit := _edit(pin, ours))]
        made.edits += edits
        made.current += len(copies) - len(edits)
        if ours.source.patches or ours.source.reverts:
            made.notes.append(f"{ours.name} has patches or reverts, which are not written")
    libraries = {ours.library for ours in chosen}
    for pin in found.pins:
        if pin.library in libraries and pin not in takers:
            made.notes.append(f"{pin.place} is left alone: {_why_apart(pin, found, chosen)}")
    return made


def _why_apart(pin: EnginePin, found: ScanResult, chosen: Sequence[Ours]) -> str:
    if not any(pin in found.serving(ours.library, ours.archs) for ours in chosen):
        return f"it is for {', '.join(sorted(pin.archs))}"
    return "it is a choice of its own, or another kind of source" if pin.ref else "it has no pin"


def _copies(found: ScanResult, ours: Ours) -> list[EnginePin]:
    pins = found.serving(ours.library, ours.archs)
    if not pins:
        archs = ", ".join(sorted(ours.archs))
        raise InputError(f"there is no pin of {ours.library} for {archs} to write {ours.name} to")
    pins = [pin for pin in pins if pin.ref] or pins
    alike = [pin for pin in pins if pin.kind == ours.source.kind]
    if alike:  # a release, and the tag that it is built from, move together
        tagged = version_of(ours.ref.rpartition("==")[2]) and not ours.is_commit
        pins = [p for p in pins if p in alike or (tagged and any(map(p.is_copy_of, alike)))]
    ours_too = [p for p in pins if p.repository.lower() == _repository(ours).lower()]
    return [pin for pin in pins if not _is_special_case(pin, pins, ours_too)] or pins


def _is_special_case(
    pin: EnginePin, pins: Sequence[EnginePin], from_our_repository: Sequence[EnginePin]
) -> bool:
    """One of several values that a condition chooses from, and not the one like ours."""
    others = [p for p in pins if p.file == pin.file and p.choices & pin.choices]
    others = [p for p in others if not p.agrees_with(pin)]
    if pin.dedicated or not (pin.conditional and others):
        return False
    return pin not in from_our_repository or any(p in from_our_repository for p in others)


def _repository(ours: Ours) -> str:
    return repository_of(ours.source.location) if ours.source.kind == "git" else ""


def _edit(pin: EnginePin, ours: Ours) -> Edit | None:
    ref, version = ours.ref, ours.ref.rpartition("==")[2]
    if pin.kind == "pypi" and not ours.is_commit and (number := version_of(version)):
        name = pin.ref.partition("==")[0]
        if ours.source.kind == "git" or squeezed(name) == squeezed(ref.partition("==")[0]):
            if pin.version == number:
                return None
            return _checked(Edit(pin, f"{name}=={number}"), ours)
    if pin.kind == "git" and ours.source.kind == "pypi" and pin.version:
        ref = "v" * pin.ref.startswith("v") + version
    elif pin.kind == "pypi" or ours.source.kind == "pypi":
        taken = f"a release of {pin.ref.partition('==')[0]}" if pin.kind == "pypi" else "a git ref"
        return Edit(pin, ref, f"it takes {taken}, and {ours.name} is {ref}")
    if pin.ref == ref or (ours.is_commit and same_commit(pin.ref, ref)):
        return None
    return _checked(Edit(pin, ref), ours)


def _checked(edit: Edit, ours: Ours) -> Edit:
    return Edit(edit.pin, edit.ref, _refusal(edit, ours))


def _refusal(edit: Edit, ours: Ours) -> str:
    pin, (before, after) = edit.pin, edit.pin.around
    if not pin.ref:
        return "it clones the default branch, so there is no pin to replace"
    takes_shas = not pin.needs_name or (is_sha(pin.ref) and pin.needs_name != BY_NAME)
    if ours.is_commit and not takes_shas:
        return f"{pin.needs_name} takes a tag or a branch, and {ours.name} is a SHA"
    if ours.is_commit and pin.needs_full_sha and len(edit.ref) < 40:
        return f"it is fetched by its full SHA; run `kmatrix lock` to find that of {ours.name}"
    if before + edit.text + after != edit.ref.rpartition("==")[2]:
        return f"it is used as {before}...{after}, which {edit.ref} does not fit"
    if not re.fullmatch(r"\w[\w./+-]*", edit.text, re.ASCII):
        return f"{edit.ref!r} would need quoting"
    if pin.tied:
        return f"{pin.tied} would have to change too"
    if _is_another_fork(pin, ours):
        return f"it fetches {pin.repository}, and {ours.name} is in {_repository(ours)}"
    return ""


def _is_another_fork(pin: EnginePin, ours: Ours) -> bool:
    """Only on one host: what is on another may be a mirror."""

    def host(url: str) -> str:
        return urlsplit(re.sub(r"^([^/:]+):(?!//)", r"ssh://\1/", url)).hostname or ""

    if not pin.url or ours.source.kind != "git" or host(pin.url) != host(ours.source.location):
        return False
    return pin.repository.lower() != _repository(ours).lower()


def write(root: Path, edits: Sequence[Edit]) -> None:
    by_file: dict[Path, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_file[root / edit.pin.span.file].append(edit)
    staged = {path: path.with_name(f".{path.name}.{os.urandom(6).hex()}") for path in by_file}
    try:
        for path, its_edits in by_file.items():
            content = bytearray(path.read_bytes())
            for edit in sorted(its_edits, key=lambda each: -each.pin.span.start):
                content[edit.pin.span.start : edit.pin.span.end] = edit.text.encode()
            staged[path].write_bytes(content)
            shutil.copymode(path, staged[path])
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
