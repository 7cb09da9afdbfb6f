"""What a store remembers about a cell's caches, from its build until they are published."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kmatrix.caches import archive
from kmatrix.caches.published import BUILD, family_of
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

    def add_use(self, fingerprint: str, used: Mapping[str, Mapping[str, float]]) -> None:
        """Note the parts that a build asked for, each with its entries and their times.

        A trial's are set aside, since they may be published only if the pin moves there.
        """
        if self.cell.trial:
            note = f"trial-{fingerprint}"
            known = self._read(note)
            self._write(note, known | {p: {**known.get(p, {}), **used[p]} for p in used})
            return
        for folder in used.keys() - {BUILD}:
            self.add_entries(folder, used[folder])
        self.add_parts(fingerprint, used)

    def adopt_trial(self, fingerprint: str) -> None:
        """Count a trial of this fingerprint as the cell's own build. A bump makes such a trial."""
        if used := self._read(f"trial-{fingerprint}"):
            self.add_use(fingerprint, used)

    def parts_used(self, fingerprint: str) -> list[str]:
        """Return the parts that the build of this fingerprint asked for."""
        return list(self._read("parts").get(fingerprint, ()))

    def add_parts(self, fingerprint: str, parts: Iterable[str]) -> None:
        """Add to those parts, and forget the ones of any other fingerprint."""
        self._write("parts", {fingerprint: sorted({*self.parts_used(fingerprint), *parts})})

    def last_used(self, folder: str) -> dict[str, float]:
        """Return the cell's entries in a folder of the store, each with the time of its last use.

        Those of earlier builds count too. A case that is reused as a whole does not ask for its
        kernels, and the next build may need them again.
        """
        return self._read(folder)

    def add_entries(self, folder: str, last_used: Mapping[str, float]) -> None:
        """Add to those entries, and forget the ones that are too old."""
        known = self.last_used(folder)
        later = {name: max(moment, known.get(name, 0)) for name, moment in last_used.items()}
        self._write(folder, archive.recent(known | later))

    def has_archive(self, blob: str) -> bool:
        """Return whether the archive with this digest was packed or unpacked here for the cell."""
        return self.store.path(_FOLDER, self._marker(blob)).exists()

    def add_archive(self, blob: str) -> None:
        """Note that the files of the archive with this digest are here."""
        (self.store.folder(_FOLDER) / self._marker(blob)).touch()

    def _read(self, note: str) -> dict[str, Any]:
        return dict(self.store.read_json(_FOLDER, self._file(note)) or {})

    def _write(self, note: str, value: Mapping[str, Any]) -> None:
        self.store.write_json(_FOLDER, self._file(note), value=value)

    def _file(self, note: str) -> str:
        return f"{digest([self.repository, self.cell.id])[:24]}.{note}.json"

    def _marker(self, blob: str) -> str:
        return digest([self.repository, self.cell.id, blob])[:24]
