"""Read and write matrix.lock, which holds what each image tag, source and pip list resolved to.

Every entry keeps the spec that it was resolved from, and counts only while that is unchanged.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary
from kmatrix.matrix.schema import Base
from kmatrix.matrix.source import Entry, Source, without_credentials

Section = Literal["images", "sources", "pip"]
SECTIONS: tuple[Section, ...] = ("images", "sources", "pip")
VERSION = 1

# The keys of a base that can change what its `pip`, or a pin's, resolves to.
_PIP_INPUTS = {"image", "dockerfile", "apt", "apt_suites", "pip", "index", "cpu"}

_COMMIT = r"[0-9a-f]{40}"
_SHA256 = r"[0-9a-f]{64}"
_FILE_NAME = r"\w[\w.+!-]*"
_PACKAGE = r"\w[\w.-]*(==\S+| @ \S+)"


@dataclass(frozen=True)
class LockKey:
    """Identifies one entry of the lock: its section, its name, and the spec that it resolves."""

    section: Section
    name: str
    spec: dict[str, Any]

    @classmethod
    def image(cls, name: str, base: Base) -> "LockKey":
        """Return the key of the digest that a base's `image` has."""
        return cls("images", name, {"image": base.image})

    @classmethod
    def source(cls, name: str, source: Source) -> "LockKey":
        """Return the key of a source's commit or files."""
        return cls("sources", name, source.spec)

    @classmethod
    def base_pip(cls, name: str, base: Base) -> "LockKey":
        """Return the key of the packages that a base's `pip` installs."""
        return cls("pip", name, _pip_spec(base))

    @classmethod
    def pin_pip(cls, cell: Cell, library: PinnedLibrary) -> "LockKey":
        """Return the key of the packages that a pin's `pip` adds to a cell's base."""
        spec = {"base": _pip_spec(cell.base), "pip": list(library.pin.pip)}
        return cls("pip", f"{library.source_name}/{cell.base_name}", spec)

    def __str__(self) -> str:
        what = {"images": "the digest of", "sources": "the source", "pip": "the pip packages of"}
        return f"{what[self.section]} {self.name}"


def _pip_spec(base: Base) -> dict[str, Any]:
    spec = base.model_dump(mode="json", include=_PIP_INPUTS, exclude_defaults=True)
    if base.index:
        spec["index"] = without_credentials(base.index)
    return spec


def lock_keys(matrix: Matrix, cell: Cell) -> list[LockKey]:
    """Return the keys of all entries that the lock should hold for one cell."""
    sources = {library.source_name: library.source for library in cell.libraries}
    sources |= {f"engines/{name}": source for name, source in matrix.engines.items()}
    found = [LockKey.source(name, each) for name, each in sources.items() if not each.is_local_file]
    if cell.base.image and "@" not in cell.base.image:  # with a digest it is locked already
        found.append(LockKey.image(cell.base_name, cell.base))
    if cell.base.pip:
        found.append(LockKey.base_pip(cell.base_name, cell.base))
    found += [LockKey.pin_pip(cell, library) for library in cell.libraries if library.pin.pip]
    return found


@dataclass
class Lock:
    """The content of a lock file, as plain JSON, so that what a later release adds is kept."""

    content: dict[str, Any] = field(default_factory=lambda: {"version": VERSION})

    @staticmethod
    def beside(matrix: Path) -> Path:
        """Return the path of a matrix's lock."""
        if matrix.suffix == ".lock":
            raise InputError(f"{matrix} is the name of a lock", hint="-f takes the YAML file")
        return matrix.with_suffix(".lock")

    @classmethod
    def read(cls, path: Path) -> "Lock":
        """Read a lock, or return an empty one if there is none. Raise InputError if it is bad."""
        hint = "restore it from version control, or delete it and run `kmatrix lock`"
        try:
            content = json.loads(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}", hint=hint) from error
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: cannot be read: {error}", hint=hint) from error
        if isinstance(content, dict) and content.get("version", VERSION) != VERSION:
            message = f"{path}: this release reads format {VERSION}, not {content['version']}"
            raise InputError(message, hint="upgrade kmatrix")
        if part := _damaged_part(content):
            raise InputError(f"{path}: {part} is damaged", hint=hint)
        return cls(content)

    def get(self, key: LockKey) -> Entry | None:
        """Return the entry under the key's name, or else any other with the same spec.

        Renaming a pin or a base therefore resolves nothing anew.
        """
        entries = self.content.get(key.section, {})
        for entry in (entries.get(key.name), *entries.values()):
            if entry and entry["spec"] == key.spec:
                return dict(entry)
        return None

    def put(self, key: LockKey, entry: Entry) -> None:
        """Add or replace an entry."""
        section = self.content.setdefault(key.section, {})
        section[key.name] = entry | {"spec": key.spec}

    def keep(self, wanted: list[LockKey]) -> None:
        """Drop every entry but those that `wanted` finds, and file these under its names."""
        found = [(key, self.get(key)) for key in wanted]
        for section in SECTIONS:
            self.content.pop(section, None)
        for key, entry in found:
            if entry:
                self.put(key, entry)

    def text(self) -> str:
        """Return the file's text, sorted so that a change to it makes a small diff."""
        return json.dumps(self.content, indent=2, sort_keys=True) + "\n"


def _damaged_part(content: Any) -> str | None:
    """Name the first part of a lock that has the wrong shape, or return None if all is sound.

    Pydantic models would say the same, but building them adds 10 ms to every command.
    """
    if not isinstance(content, dict) or "version" not in content:
        return "the file"
    for section in SECTIONS:
        entries = content.get(section, {})
        if not isinstance(entries, dict):
            return section
        for name, entry in entries.items():
            try:
                is_sound = isinstance(entry["spec"], dict) and _is_sound(section, entry)
            except (KeyError, TypeError):  # a field is missing, or of the wrong type
                is_sound = False
            if not is_sound:
                return f"the entry {name!r} of {section}"
    return None


def _is_sound(section: Section, entry: Entry) -> bool:
    """Return whether an entry's values are safe to put in commands and paths."""
    if section == "images":
        return bool(re.fullmatch(rf"sha256:{_SHA256}", entry["digest"]))
    if section == "pip":
        return all(re.fullmatch(_PACKAGE, line) for line in entry["packages"])
    if "git" in entry["spec"]:
        commits = [entry["commit"], *entry.get("reverts", ())]
        return all(re.fullmatch(_COMMIT, commit) for commit in commits)
    return bool(entry["files"]) and all(
        re.fullmatch(_FILE_NAME, file["name"]) and re.fullmatch(_SHA256, file["sha256"])
        for file in entry["files"]
    )
