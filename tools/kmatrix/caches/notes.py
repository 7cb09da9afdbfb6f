"""What a store remembers about a cell's caches, from its build until they are published."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from kmatrix.caches.published import family_of
from kmatrix.matrix.cells import Cell
from kmatrix.store import Store, digest

_FOLDER = "shared"


@dataclass(frozen=True)
class CacheNotes:
    """The notes on one cell and one repository."""

    store: Store
    repository: str
    cell: Cell

    @property
    def mount(self) -> str | None:
        """Return the id of the cell's cache mount, or None if none of its recipes uses one.

        All of a mount is published, so it must hold nothing that was compiled for another
        repository or library. It belongs to one store, which knows what was copied into it.
        """
        recipes = [library.recipe for library in self.cell.libraries]
        scripts = [script for recipe in recipes for script in recipe.build_files.values()]
        if self.cell.warm or not any(b"KMATRIX_BUILD_CACHE" in script for script in scripts):
            return None
        owner = [str(self.store.root), self.repository, family_of(self.cell)]
        return f"kmatrix-{digest(owner)[:12]}"

    def used(self, fingerprint: str) -> dict[str, list[str]]:
        """Return the entries that the build of this fingerprint asked for, by part."""
        note = self.store.read_json(_FOLDER, self._name) or {}
        return dict(note.get(fingerprint, {}))

    def add_used(self, fingerprint: str, used: Mapping[str, Set[str]]) -> None:
        """Add to those entries, and forget the ones of any other fingerprint."""
        known = self.used(fingerprint)
        merged = known | {part: sorted({*known.get(part, ()), *used[part]}) for part in used}
        if merged != known:
            self.store.write_json(_FOLDER, self._name, value={fingerprint: merged})

    def has_archive(self, blob: str) -> bool:
        """Return whether this machine has packed or unpacked the archive with this digest."""
        return self.store.path(_FOLDER, self._marker(blob)).exists()

    def add_archive(self, blob: str) -> None:
        """Note that the files of the archive with this digest are here."""
        (self.store.folder(_FOLDER) / self._marker(blob)).touch()

    @property
    def _name(self) -> str:
        return f"{digest([self.repository, self.cell.id])[:24]}.json"

    def _marker(self, blob: str) -> str:
        return digest([self.mount, blob])[:24]
