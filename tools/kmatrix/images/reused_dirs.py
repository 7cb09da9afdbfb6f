"""Reuse the folders that a build only copies into its wheel: a recipe's `carried`.

While such a folder is unchanged it is taken from an earlier wheel, and the build runs on the rest
of the source. For AITER that rest is a tenth of the files.
"""

import base64
import hashlib
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISLNK, S_ISREG, S_IXUSR

from kmatrix.errors import KmatrixError
from kmatrix.images.library_layers import LibraryLayer
from kmatrix.matrix import keys
from kmatrix.once import slow_property
from kmatrix.sources import Tree
from kmatrix.sources.wheels import Wheel
from kmatrix.store import Store, digest

# These decide which of a folder's files are packed, so they are part of each folder's key.
_PACKAGING = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_STORED_WHEEL = re.compile(r"wheels/([0-9a-f]{12})/[^/]+\.whl")
_FileState = tuple[
    str, bool
]  # its hash as a wheel's RECORD writes it, and whether it is executable


@dataclass(frozen=True)
class _CopiedDir:
    """One folder that the build only copies. Both of its paths end in a slash."""

    in_source: str
    in_wheel: str
    files: Mapping[str, _FileState]  # by path inside the folder
    key: str


@dataclass(frozen=True)
class ReusedDirs:
    """Finds the earlier wheels that hold a source's copied folders, and remembers new ones."""

    layer: LibraryLayer
    tree: Tree
    store: Store
    fetch_wheel: Callable[[str], None]  # puts the wheel with a key in the store, if it is published

    @slow_property
    def earlier(self) -> dict[str, Path]:
        """Return a stored wheel for each unchanged folder, by that folder's place in the wheel."""
        wheels = {}
        for folder in self._copied_dirs:
            self.store.shared("carried", folder.key)  # the note may be another machine's
            named = _STORED_WHEEL.fullmatch(str(self.store.read_json("carried", folder.key)))
            if not named:
                continue
            path = self.store.path(named[0])
            if not path.exists():
                with suppress(KmatrixError):  # the folder is then packed anew
                    self.fetch_wheel(named[1])
            if zipfile.is_zipfile(path):
                wheels[folder.in_wheel] = path
        return wheels

    def copy_the_rest(self, target: Path) -> None:
        """Copy the source to `target`, without the files of the folders in `earlier`."""
        left_out = [folder for folder in self._copied_dirs if folder.in_wheel in self.earlier]
        prefixes = tuple(folder.in_source for folder in left_out)
        self.tree.copy_to(target, [name for name in self._names if not name.startswith(prefixes)])
        # A build may check that a submodule's folder exists, so the first level stays, empty.
        for folder in left_out:
            subfolders = {name.partition("/")[0] for name in folder.files if "/" in name}
            for name in ("", *subfolders):
                (target / folder.in_source / name).mkdir(parents=True, exist_ok=True)

    def remember(self, wheel: Path) -> None:
        """Note a new wheel as the holder of each folder whose files it has packed unaltered.

        It takes the place of an earlier holder, which may never have been published.
        """
        if not self._copied_dirs:
            return
        held = Wheel.read(wheel).files
        stored_name = wheel.relative_to(self.store.root).as_posix()
        for folder in self._copied_dirs:
            original = {folder.in_wheel + name: sha for name, (sha, _) in folder.files.items()}
            packed = {name: sha for name, sha in held.items() if name.startswith(folder.in_wheel)}
            if packed and packed.items() <= original.items():
                self.store.write_json("carried", folder.key, value=stored_name)

    @slow_property
    def _names(self) -> list[str]:
        return self.tree.names()

    @slow_property
    def _copied_dirs(self) -> list[_CopiedDir]:
        """Return those of the recipe's copied folders that this source has."""
        layer, pinned = self.layer, self.layer.pinned
        declared = pinned.recipe.spec.carried
        if pinned.pin.prebuild or not declared:  # a prebuild compiles from these folders
            return []
        packaging = {name: self._state(name) for name in _PACKAGING}
        found = []
        for places in declared.items():
            in_source, in_wheel = (f"{Path(place)}/" for place in places)
            inside = (name for name in self._names if name.startswith(in_source))
            files = {name.removeprefix(in_source): self._state(name) for name in inside}
            if not files:
                continue
            # The wheel's own key, with this folder in place of the whole source.
            content = digest([in_source, in_wheel, files, packaging])
            key = keys.wheel_key(pinned, layer.base.archs, layer.base_key, content, layer.packages)
            found.append(_CopiedDir(in_source, in_wheel, files, key))
        return found

    def _state(self, name: str) -> _FileState:
        """Return a file's state. A link counts as its target, if that is inside the source."""
        root = self.tree.path
        path = f"{root}/{name}"  # for these small files, making a Path takes longer than the hash
        try:
            mode = os.lstat(path).st_mode
            if S_ISLNK(mode):
                is_inside = Path(os.path.realpath(path)).is_relative_to(root.resolve())
                mode = Path(path).stat().st_mode if is_inside else 0
            if S_ISREG(mode):
                return _record_hash(path), bool(mode & S_IXUSR)
        except OSError:
            pass  # the build will report it, if it matters
        return "", False


def _record_hash(path: str) -> str:
    """Return a file's hash as a wheel's RECORD writes it."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        sha256 = hashlib.file_digest(file, "sha256").digest()
    return f"sha256={base64.urlsafe_b64encode(sha256).decode().rstrip('=')}"
