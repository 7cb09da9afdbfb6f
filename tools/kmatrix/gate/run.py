"""Check an engine against each of several libraries, and put the results together."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.api import check
from kmatrix.contract import Result
from kmatrix.contract.layout import find_package
from kmatrix.contract.model import UNREADABLE
from kmatrix.errors import InputError, UnreachableError
from kmatrix.gate.model import Checked, ChosenLibrary, GateRequest, Outcome, Skipped
from kmatrix.once import Once
from kmatrix.store import Store

if TYPE_CHECKING:
    from kmatrix.gate.pinned import EnginePins

_NAME = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*)(?P<latest>==latest)?")
_NOT_A_REF = re.compile(r"git\+|https?://|.*==")


def run(request: GateRequest, progress: Callable[[str], None]) -> Outcome:
    """Check the engine against each library. `progress` is told of each step."""
    if len(request.libraries) != 1 and (request.since or request.library_package):
        raise InputError("--since and --library-package need exactly one --library")
    return _Gate(request, progress).run()


class _Gate:
    """One run. Modules are imported late, since a check of two folders needs few of them."""

    def __init__(self, request: GateRequest, progress: Callable[[str], None]) -> None:
        self._request = request
        self._progress = progress
        self._store = Store.default()
        self._once = Once()
        self._outcome = Outcome(strict=request.strict)
        # The libraries that are given by a name, and not as a source.
        matches = (_NAME.fullmatch(text) for text in request.libraries if not Path(text).exists())
        self._names = {match[0]: match["name"] for match in matches if match}

    def run(self) -> Outcome:
        earlier_engine = self._earlier_engine
        libraries = self._libraries()
        self._fetch_all([library for library in libraries if library.name])
        for library in libraries:
            if library.name:
                self._check_pinned(library)
            else:
                request = self._request
                self._check(
                    library, library.source, request.library_package, request.since, earlier_engine
                )
        if len(self._request.libraries) != 1 or self._names:
            _keep_unused_once(self._outcome)
        return self._outcome

    def _libraries(self) -> list[ChosenLibrary]:
        """Return the libraries that were asked for, or else all that the engine pins."""
        given = self._request.libraries
        if given and not self._names:
            return [ChosenLibrary(text) for text in dict.fromkeys(given)]
        self._progress("reading the engine's pins")
        pins = self._pins_of(self._request.engine)
        libraries = [self._resolve(text, pins) for text in given] if given else pins.all()
        if not given:
            self._outcome.left_out = pins.left_out()
        if not (libraries or any(each.pin for each in self._outcome.left_out)):
            hint = "name one with --library; `kmatrix pins scan` shows what is found"
            raise InputError(f"{self._request.engine} pins no known kernel library", hint=hint)
        if any(library.pin for library in libraries):
            self._outcome.warnings += pins.warnings
        return list(dict.fromkeys(libraries))

    def _fetch_all(self, libraries: list[ChosenLibrary]) -> None:
        """Fetch libraries side by side. `_open` then has each one's folder, or its error."""
        if len(libraries) < 2:
            return
        from concurrent.futures import ThreadPoolExecutor, wait

        from kmatrix.host import process

        self._progress(f"fetching {len(libraries)} libraries")
        with ThreadPoolExecutor(len(libraries)) as pool:
            try:
                wait([pool.submit(self._open, library) for library in libraries])
            except BaseException:
                process.interrupt()  # or leaving the pool would wait for every clone to end
                raise

    def _resolve(self, text: str, pins: "EnginePins") -> ChosenLibrary:
        """Return what one `--library` means."""
        if text not in self._names or pins.is_in_matrix(text):
            return ChosenLibrary(text)
        if text.endswith("==latest"):
            return pins.latest(self._names[text])
        if library := pins.named(text):
            return library
        try:
            self._open(ChosenLibrary(text))
        except InputError as error:
            message = f"{error.message}, and the engine pins no library of that name"
            raise InputError(message, hint=error.hint) from None
        return ChosenLibrary(text)

    def _check_pinned(self, library: ChosenLibrary) -> None:
        """Check a library that was found by its name. One that nobody named may be skipped."""
        request = self._request
        try:
            folder = self._open(library)
            package = request.library_package or _package_in(folder, library)
        except (InputError, UnreachableError) as error:
            if request.libraries:
                raise
            reason = error.message.removeprefix(f"{library.source}: ")
            self._outcome.skipped.append(Skipped(library, reason, self._is_excused(library, error)))
            return
        since: str | Path | None = request.since
        earlier_engine = self._earlier_engine
        if earlier_engine and library.pin and since is None:
            try:
                since = self._earlier_pin(library, package)
            except (InputError, UnreachableError) as error:
                warning = f"every finding of {library.name} counts as new: {error.message}"
                self._outcome.warnings.append(warning)
                earlier_engine = None
        self._check(library, folder, package, since, earlier_engine)

    def _is_excused(self, library: ChosenLibrary, error: InputError | UnreachableError) -> bool:
        """Return whether a run may pass although this pin could not be fetched.

        An engine takes some releases from indexes of their own, so ours may lack them for good. But
        a repository that lacks the ref, or a pin that was just moved, may well have a typo.
        """
        if library.source.startswith("git+"):
            return self._request.packages_only and isinstance(error, UnreachableError)
        if isinstance(error, UnreachableError):
            return False
        if not self._earlier_engine:
            return True
        return library.source in (each.source for each in self._earlier_libraries)

    def _earlier_pin(self, library: ChosenLibrary, package: str) -> Path | None:
        """Return the library at the earlier engine's pin, or None if the pin has not moved.

        Against the new version the earlier engine fails too, which would hide what a bump breaks.
        """
        pinned = (each for each in self._earlier_libraries if each.name == library.name)
        earlier = next(pinned, None)
        if earlier is None:
            raise InputError("the earlier engine does not pin it")
        if earlier.source == library.source:
            return None
        folder = self._open(earlier)
        find_package(folder, package, role="library")
        return folder

    def _check(
        self,
        library: ChosenLibrary,
        source: str | Path,
        package: str | None,
        since: str | Path | None,
        earlier_engine: str | None,
    ) -> None:
        request = self._request
        self._progress(f"checking against {library.label}")
        result = check(
            request.engine,
            source,
            since=since,
            engine_since=earlier_engine,
            platform=request.platform,
            accept=[entry.to_json() for entry in request.accept],
            engine_package=request.engine_package,
            library_package=package,
            matrix=request.matrix,
            packages_only=request.packages_only,
            strict=request.strict,
            progress=request.on_long_check,
        )
        if library.is_subpackage:
            result = _only_of(library.module, result)
        self._outcome.checked.append(Checked(library, result))

    @cached_property
    def _earlier_engine(self) -> str | None:
        """Return `--engine-since` as a source. Any other text is a ref of the checkout."""
        request, text = self._request, self._request.engine_since
        if not text or _NOT_A_REF.match(text) or Path(text).exists():
            return text
        from kmatrix.gate import checkout

        if not checkout.is_in_repository(request.engine):
            return text
        with suppress(InputError):  # it may be a name in the matrix
            self._open(ChosenLibrary(text))
            return text
        return str(checkout.at_ref(Path(request.engine), text, self._store))

    @cached_property
    def _earlier_libraries(self) -> list[ChosenLibrary]:
        assert self._earlier_engine
        return self._pins_of(self._earlier_engine).all()

    def _pins_of(self, engine: str) -> "EnginePins":
        from kmatrix.gate.pinned import EnginePins

        return EnginePins(engine, self._request, self._store, list(self._names.values()))

    def _open(self, library: ChosenLibrary) -> Path:
        """Fetch a library, and return its folder."""
        if library.obstacle:
            raise InputError(f"{library.pin}: {library.obstacle}")
        return self._once(library, partial(self._fetch, library))

    def _fetch(self, library: ChosenLibrary) -> Path:
        from kmatrix.matrix.source import Source
        from kmatrix.project.named_sources import open_named
        from kmatrix.sources import Fetcher

        request = self._request
        if library.is_subpackage and not library.source.startswith("git+"):
            # Its sdist has the subpackage's files at the top. Only a wheel has them in their place.
            wheel = replace(Source.parse(library.source), format="wheel")
            return Fetcher(self._store, request.packages_only).open(wheel).path
        tree = open_named(
            library.source, self._store, matrix=request.matrix, packages_only=request.packages_only
        )
        return tree.path if library.is_subpackage else tree.path / library.folder


def _package_in(folder: Path, library: ChosenLibrary) -> str:
    """Return the library's import name: the usual one, unless this source has another."""
    with suppress(InputError):
        return find_package(folder, library.module.partition(".")[0] or None, role="library").name
    try:
        return find_package(folder, None, role="library").name
    except InputError as error:  # its folder in the store means nothing to the user
        message = error.message.replace(str(folder.resolve()), library.label)
        raise InputError(message, hint=error.hint) from None


def _only_of(subpackage: str, result: Result) -> Result:
    """Return a result without what concerns the rest of the package, which others provide."""
    findings = (
        finding
        for finding in result.findings
        if finding.kind == UNREADABLE or f"{finding.symbol}.".startswith(f"{subpackage}.")
    )
    return result._replace(findings=tuple(findings))


def _keep_unused_once(outcome: Outcome) -> None:
    """Leave as unused only the acceptances that no library needs, and those in the last result."""
    results = [each.result for each in outcome.checked]
    names = {result.library for result in results}
    for position, each in enumerate(outcome.checked):
        unused = tuple(
            entry
            for entry in each.result.unused_acceptances
            if position == len(results) - 1
            and all(entry in result.unused_acceptances for result in results)
            # It may be for a library that was skipped, or was not asked for.
            and entry.symbol.partition(".")[0] in names
        )
        result = each.result._replace(unused_acceptances=unused)
        outcome.checked[position] = Checked(each.library, result)
