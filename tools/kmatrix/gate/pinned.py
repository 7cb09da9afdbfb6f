"""Choose the version of each kernel library that an engine pins."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kmatrix import pins
from kmatrix.errors import InputError
from kmatrix.gate.imports import imported_modules
from kmatrix.gate.model import ChosenLibrary, GateRequest, LeftOut
from kmatrix.matrix.cells import Matrix, libraries_of
from kmatrix.pins.known import KnownLibrary, normalised
from kmatrix.sources import index
from kmatrix.store import Store

# A local version that names only what a release was compiled for, and so no other source.
_CUDA_BUILD = re.compile(r"cu\d+(\.?torch[\d.]+)?")


class EnginePins:
    """The pins of one engine. Beside the known libraries, those in `names` are looked for."""

    def __init__(self, engine: str, request: GateRequest, store: Store, names: list[str]) -> None:
        self._platform = request.platform
        self._matrix = Matrix.read(request.matrix) if request.matrix.exists() else None
        known = pins.libraries(self._matrix)
        named = {name: _known_as(name, known) for name in names}
        self._by_given_name = named
        self._libraries = list({each.name: each for each in named.values()}.values()) or known
        tree = pins.open_engine(
            engine, store, matrix=request.matrix, packages_only=request.packages_only
        )
        self._root, self._package = tree.path, request.engine_package
        self._scanned = pins.scan(tree.path, self._libraries)
        # The pins of the libraries that the engine imports by their own names.
        importable = (pin for pin in self._scanned.pins if not self._why_left_out(pin))
        self._importable = replace(self._scanned, pins=tuple(importable))

    @property
    def warnings(self) -> list[str]:
        """Return each reason why a version that was chosen may not be the one that is built."""
        chosen = [self._choose(library) for library in self._libraries]
        conflicts = [each for each in self._scanned.conflicts if set(each.pins) & set(chosen)]
        doubts = [each.message for each in conflicts] + [f.message for f in self._scanned.unread]
        doubts += (
            f"{pin.place} has {pin.full_ref}, for which the index's {pin.ref} stands in"
            for pin in chosen
            if pin and pin.local_version and not _CUDA_BUILD.fullmatch(pin.local_version)
        )
        return [*doubts, *self._scanned.warnings]

    def all(self) -> list[ChosenLibrary]:
        """Return each pinned library that can be checked, at its pin."""
        return list(filter(None, map(self._at_pin, self._libraries)))

    def left_out(self) -> list[LeftOut]:
        """Return the kernel libraries that the engine pins or imports, and `all` does not have."""
        left_out = []
        for library in self._libraries:
            pin = self._main_pin(library, self._scanned)
            if pin and (reason := self._why_left_out(pin)):
                left_out.append(LeftOut(library.name, pin.place, reason))
        for name, place in self._scanned.unknown.items():
            left_out.append(LeftOut(name, place, "not a known library"))
        return [*left_out, *self._imported_with_no_pin()]

    def named(self, name: str) -> ChosenLibrary | None:
        """Return one of `names` at its pin, or None if the engine does not pin it."""
        library = self._by_given_name[name]
        if library.unchecked:
            raise InputError(f"--library {name}: the check cannot read {library.unchecked}")
        return self._at_pin(library)

    def latest(self, name: str) -> ChosenLibrary:
        """Return the newest release of one of `names`, or the head of its pinned repository."""
        library = self._by_given_name[name]
        pin = self._choose(library)
        is_distribution = normalised(name) in library.distributions.keys() - library.names
        if pin and pin.kind == "git" and not is_distribution:
            return replace(_library(library, replace(pin, ref="HEAD")), pin="")
        project = pin.distribution if pin and not is_distribution else name
        if not (pin or is_distribution) and library.module:
            hint = "name one of its releases, as in flashinfer-python==latest"
            raise InputError(f"--library {name}==latest: the engine does not pin it", hint=hint)
        newest = index.newest(index.versions(project, f"--library {name}==latest"))
        return ChosenLibrary(f"{project}=={newest}", library.name, module=library.module)

    def is_in_matrix(self, name: str) -> bool:
        """Return whether a name means a source of the matrix, as in every other command."""
        if not self._matrix:
            return False
        pin_names = (pinned.pin_name for pinned in libraries_of(self._matrix.cells))
        return name in (
            *self._matrix.engines,
            *(cell.id for cell in self._matrix.cells),
            *pin_names,
        )

    def _at_pin(self, library: KnownLibrary) -> ChosenLibrary | None:
        pin = self._choose(library)
        return _library(library, pin) if pin else None

    def _choose(self, library: KnownLibrary) -> pins.EnginePin | None:
        """Return the pin to check. A library that was asked for is taken even if compiled in."""
        pin = self._main_pin(library, self._importable)
        return pin or (self._main_pin(library, self._scanned) if self._by_given_name else None)

    def _main_pin(self, library: KnownLibrary, among: pins.ScanResult) -> pins.EnginePin | None:
        """Return the pin that most users of the platform get.

        With no platform given, that is the library's own, unless only another one has a pin.
        """
        platforms = [self._platform] if self._platform else [library.platforms[0], "cuda", "rocm"]
        return among.main_pin(library.name, platforms)

    def _why_left_out(self, pin: pins.EnginePin) -> str:
        """Return why checking the engine against a pin would say nothing true, or else ""."""
        library = next(each for each in self._libraries if each.name == pin.library)
        if library.compiled_in and pin.is_in_cmake:
            return "CMake compiles it into the engine, under other names"
        return library.unchecked

    def _imported_with_no_pin(self) -> Iterator[LeftOut]:
        """Yield the platform's libraries that the engine imports and does not pin."""
        unpinned = {
            library.module: library.name
            for library in self._libraries
            if library.module
            and self._platform in (None, *library.platforms)
            and not self._main_pin(library, self._scanned)
        }
        reason = "imported, with no pin"
        if self._scanned.is_of_wheel:
            reason += " in the wheel; the repository may have one"
        for module in sorted(imported_modules(self._root, self._package, unpinned)):
            yield LeftOut(unpinned[module], "", reason)


def _known_as(name: str, known: list[KnownLibrary]) -> KnownLibrary:
    """Return the library with this name or release. Any other name is taken for a distribution."""
    for library in known:
        if normalised(name) in (*library.names, *library.distributions, normalised(library.module)):
            return library
    return pins.library_named(name)


def _library(library: KnownLibrary, pin: pins.EnginePin) -> ChosenLibrary:
    """Return the source that a pin stands for."""
    found = ChosenLibrary(pin.ref, library.name, pin.place, library.module)
    if pin.kind == "pypi":
        return found
    if not (pin.url or pin.repository):
        return replace(found, obstacle="the engine's files do not say where its repository is")
    return replace(found, source=f"git+{pin.clone_url}@{pin.ref}", folder=library.folder)
