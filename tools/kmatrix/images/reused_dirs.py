"""Folders that a build only copies into its wheel, taken from an earlier wheel while unchanged.

The build then runs on the rest of the source. For AITER that is a tenth of the files.
"""

import base64
import hashlib
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISLNK, S_ISREG

from kmatrix.images.resolved import ResolvedCell, ResolvedLibrary
from kmatrix.matrix import keys
from kmatrix.once import slow_property
from kmatrix.sources import Tree
from kmatrix.sources.wheels import Wheel
from kmatrix.store import Store, digest

# They decide which of a folder's files are packed.
_PACKAGING = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_State = tuple[str, bool]  # a file's hash as RECORD writes it, and whether it is executable


@dataclass(frozen=True)
class Part:
    source: str  # both end in a slash
    packed: str
    files: Mapping[str, _State]
    key: str


@dataclass(frozen=True)
class ReusedDirs:
    plan: ResolvedCell
    library: ResolvedLibrary
    tree: Tree
    store: Store

    @slow_property
    def _names(self) -> list[str]:
        return self.tree.names()

    @slow_property
    def _parts(self) -> list[Part]:
        pinned, parts = self.library.pinned, []
        if pinned.pin.prebuild or not pinned.recipe.spec.carried:  # a prebuild compiles with them
            return []
        packaging = {name: self._state(name) for name in _PACKAGING}
        for places in pinned.recipe.spec.carried.items():
            source, packed = (f"{Path(place)}/" for place in places)
            inside = (name for name in self._names if name.startswith(source))
            if files := {name.removeprefix(source): self._state(name) for name in inside}:
                content = digest([source, packed, files, packaging])
                key = keys.wheel_key(
                    pinned,
                    self.plan.cell.base.archs,
                    self.plan.base_key,
                    content,
                    self.library.packages,
                )
                parts.append(Part(source, packed, files, key))
        return parts

    def _state(self, name: str) -> _State:
        """A link counts as the file that it names, if that is the source's own."""
        path, root = f"{self.tree.path}/{name}", self.tree.path  # a Path costs more than a hash
        try:
            if S_ISLNK(mode := os.lstat(path).st_mode):
                is_own = Path(os.path.realpath(path)).is_relative_to(root.resolve())
                mode = Path(path).stat().st_mode if is_own else 0
            if S_ISREG(mode):
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    hashed = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
                return f"sha256={hashed.decode().rstrip('=')}", bool(mode & 0o100)
        except OSError:
            pass  # the build will say it, if it matters
        return "", False

    @slow_property
    def earlier(self) -> dict[str, Path]:
        """A wheel that holds it, by each unchanged folder's place in the wheel."""
        named = {part.packed: self.store.read_json("carried", part.key) for part in self._parts}
        wheels = {packed: self.store.path(name) for packed, name in named.items() if name}
        return {packed: wheel for packed, wheel in wheels.items() if zipfile.is_zipfile(wheel)}

    def copy_the_rest(self, target: Path) -> None:
        """Each folder that is left out keeps its own folders, empty, for a build that looks."""
        left_out = [part for part in self._parts if part.packed in self.earlier]
        prefixes = tuple(part.source for part in left_out)
        self.tree.copy_to(target, [name for name in self._names if not name.startswith(prefixes)])
        for part in left_out:
            for top in {name.partition("/")[0] if "/" in name else "" for name in part.files}:
                (target / part.source / top).mkdir(parents=True, exist_ok=True)

    def remember(self, wheel: Path) -> None:
        """Only the folders of which the wheel holds nothing but unaltered files."""
        new = [part for part in self._parts if part.packed not in self.earlier]
        held = Wheel.read(wheel).files if new else {}
        for part in new:
            hashes = {part.packed + name: state[0] for name, state in part.files.items()}
            packed = {name: sha for name, sha in held.items() if name.startswith(part.packed)}
            if packed and packed.items() <= hashes.items():
                name = wheel.relative_to(self.store.root).as_posix()
                self.store.write_json("carried", part.key, value=name)
