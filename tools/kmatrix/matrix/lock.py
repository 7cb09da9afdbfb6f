"""matrix.lock: what each spec resolved to. An entry counts only while its spec is unchanged."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from re import fullmatch
from typing import Any, Literal

from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary
from kmatrix.matrix.schema import Base
from kmatrix.matrix.source import Entry, Source, without_credentials

Section = Literal["images", "sources", "pip"]
SECTIONS: tuple[Section, ...] = ("images", "sources", "pip")
VERSION = 1


@dataclass(frozen=True)
class LockKey:
    """A question that the lock can answer."""

    section: Section
    name: str
    spec: dict[str, Any]

    @classmethod
    def image(cls, name: str, base: Base) -> "LockKey":
        return cls("images", name, {"image": base.image})

    @classmethod
    def source(cls, name: str, source: Source) -> "LockKey":
        return cls("sources", name, source.spec)

    @classmethod
    def base_pip(cls, name: str, base: Base) -> "LockKey":
        return cls("pip", name, _pip_spec(base))

    @classmethod
    def pin_pip(cls, cell: Cell, library: PinnedLibrary) -> "LockKey":
        spec = {"base": _pip_spec(cell.base), "pip": list(library.pin.pip)}
        return cls("pip", f"{library.source_name}/{cell.base_name}", spec)

    def __str__(self) -> str:
        what = {"images": "the digest of", "sources": "the source", "pip": "the pip packages of"}
        return f"{what[self.section]} {self.name}"


def _pip_spec(base: Base) -> dict[str, Any]:
    keys = {"image", "dockerfile", "apt", "apt_suites", "pip", "index", "cpu"}
    spec = base.model_dump(mode="json", include=keys, exclude_defaults=True)
    return spec | ({"index": without_credentials(base.index)} if base.index else {})


def lock_keys(matrix: Matrix, cell: Cell) -> list[LockKey]:
    """All that the lock should hold for one cell."""
    sources = {library.source_name: library.source for library in cell.libraries}
    sources |= {f"engines/{name}": source for name, source in matrix.engines.items()}
    found = [LockKey.source(name, each) for name, each in sources.items() if not each.is_local_file]
    if cell.base.image and "@" not in cell.base.image:
        found.append(LockKey.image(cell.base_name, cell.base))
    if cell.base.pip:
        found.append(LockKey.base_pip(cell.base_name, cell.base))
    found += [LockKey.pin_pip(cell, library) for library in cell.libraries if library.pin.pip]
    return found


@dataclass
class Lock:
    content: dict[str, Any] = field(default_factory=lambda: {"version": VERSION})

    @staticmethod
    def beside(matrix: Path) -> Path:
        if matrix.suffix == ".lock":
            raise InputError(f"{matrix} is the name of a lock", hint="-f takes the YAML file")
        return matrix.with_suffix(".lock")

    @classmethod
    def read(cls, path: Path) -> "Lock":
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
        if problem := _damage(content):
            raise InputError(f"{path}: {problem} is damaged", hint=hint)
        return cls(content)

    def get(self, lock_key: LockKey) -> Entry | None:
        """The slot's own entry, or any with the same spec: a new name resolves nothing anew."""
        entries = self.content.get(lock_key.section, {})
        if (own := entries.get(lock_key.name)) and own["spec"] == lock_key.spec:
            return dict(own)
        return next(
            (dict(each) for each in entries.values() if each["spec"] == lock_key.spec), None
        )

    def put(self, lock_key: LockKey, entry: Entry) -> None:
        self.content.setdefault(lock_key.section, {})[lock_key.name] = entry | {
            "spec": lock_key.spec
        }

    def keep(self, wanted: list[LockKey]) -> None:
        """Drop the entries that nothing asks for, and file the rest under today's names."""
        kept = [(lock_key, entry) for lock_key in wanted if (entry := self.get(lock_key))]
        for section in SECTIONS:
            self.content.pop(section, None)
        for lock_key, entry in kept:
            self.put(lock_key, entry)

    def text(self) -> str:
        return json.dumps(self.content, indent=2, sort_keys=True) + "\n"


def _damage(content: Any) -> str:
    if not isinstance(content, dict) or "version" not in content:
        return "the file"
    for section in SECTIONS:
        if not isinstance(entries := content.get(section, {}), dict):
            return section
        for name, entry in entries.items():
            try:
                sound = isinstance(entry["spec"], dict) and _is_sound(section, entry)
            except (KeyError, TypeError):
                sound = False
            if not sound:
                return f"the entry {name!r} of {section}"
    return ""


def _is_sound(section: Section, entry: Entry) -> bool:
    """Entries end up in commands and paths, so their shape is checked on the way in."""
    if section == "images":
        return bool(fullmatch(r"sha256:[0-9a-f]{64}", entry["digest"]))
    if section == "pip":
        return all(fullmatch(r"\w[\w.-]*(==\S+| @ \S+)", line) for line in entry["packages"])
    if "git" in entry["spec"]:
        shas = [entry["commit"], *entry.get("reverts", ())]
        return all(fullmatch(r"[0-9a-f]{40}", sha) for sha in shas)
    return bool(entry["files"]) and all(
        fullmatch(r"\w[\w.+!-]*", file["name"]) and fullmatch(r"[0-9a-f]{64}", file["sha256"])
        for file in entry["files"]
    )
