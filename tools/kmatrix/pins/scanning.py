"""Scan a tree for pins: group the uses of each library by the place of their ref."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.host.pip import pip_variables
from kmatrix.matrix.cells import Matrix
from kmatrix.matrix.source import Source, without_credentials
from kmatrix.pins.build_files import BuildFile, read_build_files
from kmatrix.pins.known import (
    UNKNOWN,
    KnownLibrary,
    gpus_in,
    normalised,
    repository_of,
)
from kmatrix.pins.library_uses import fetches_library, unknown_projects, uses_of
from kmatrix.pins.model import EnginePin, ScanResult
from kmatrix.pins.platforms import platform_of
from kmatrix.pins.text import Span
from kmatrix.pins.uses import PinUse
from kmatrix.project.named_sources import open_named
from kmatrix.sources import Fetcher, Tree
from kmatrix.store import Store, digest

# How the name of a variable ends, after the library's name.
_ARCHS_SUFFIX = r"(\w+_)?ARCHS?"
_IGNORE_COMMENT = re.compile(r"(?:#|//) *kmatrix: *ignore\b[ :]*(?P<reason>.*)", re.IGNORECASE)


def open_engine(spec: str, store: Store, *, matrix: Path | None, packages_only: bool) -> Tree:
    """Return the tree that a command line's SOURCE names.

    For a release this is its sdist if it has one, because a wheel has no build files.
    """
    with suppress(InputError):
        source = Source.parse(spec)
        if source.kind == "pypi":
            return _sdist_of(source, Fetcher(store, packages_only))
    # A folder is read in place. Its snapshot would lack the links that a scan has to report.
    if spec and Path(spec).is_dir():  # a scan needs no key, so do not hash the folder
        return Tree(Path(spec), key="", label=spec, stored=False)
    if local := _folder_in_matrix(spec, matrix):
        return Tree(Path(local.address), key="", label=local.label, stored=False)
    return open_named(spec, store, matrix=matrix, packages_only=packages_only)


def _sdist_of(release: Source, fetcher: Fetcher) -> Tree:
    """Return a release's sdist. That never changes, so the index is asked for it only once."""
    source = replace(release, format="sdist")
    cache_path = ("releases", f"{digest([source.location, 'sdist', pip_variables()])[:24]}.json")
    entry = fetcher.store.read_json(*cache_path)
    if not entry:
        entry = fetcher.resolve(source)
        fetcher.store.write_json(*cache_path, value=entry)
    return fetcher.tree(source, dict(entry))


def _folder_in_matrix(name: str, path: Path | None) -> Source | None:
    """Return the source that a name in the matrix stands for, if it is a folder with no patches."""
    with suppress(InputError):
        Source.parse(name)
        return None
    if not (path and path.exists()):
        return None
    matrix = Matrix.read(path)
    sources = {
        pin.source_name: pin.source
        for cell in matrix.cells
        for pin in cell.libraries
        if name in (cell.id, pin.source_name, pin.pin_name)
    }
    named = [matrix.engines[name]] if name in matrix.engines else list(sources.values())
    if len(named) != 1 or named[0].kind != "path" or named[0].patches:
        return None
    return named[0] if Path(named[0].address).is_dir() else None


def scan(root: Path, libraries: Sequence[KnownLibrary], skip: Sequence[str] = ()) -> ScanResult:
    """Return every pin of `libraries` in the build files under `root`, but for `skip`."""
    files, unread, passed_over = read_build_files(root, libraries, skip)
    pins = []
    warnings: list[str] = []
    for library in libraries:
        warnings += _undeclared_arguments(library, files)
        uses_by_span: dict[Span, list[PinUse]] = defaultdict(list)
        for use in uses_of(library, files):
            # A clone of the default branch has no ref, so it is reported at its command.
            span = use.ref.span if use.ref.value else use.command
            if span:
                uses_by_span[span].append(use)
        for span, uses in uses_by_span.items():
            pins.append(_pin(library, files, span, uses))
    pins.sort(key=lambda pin: (pin.library, pin.file, pin.span.start))
    unknown = {
        name: f"{span.file}:{_line(files[span.file], span)}"
        for name, span in sorted(unknown_projects(libraries, files).items())
    }
    return ScanResult(
        pins=tuple(pins),
        unread=tuple(unread),
        warnings=tuple(dict.fromkeys(warnings)),
        passed_over=passed_over,
        unknown=unknown,
        is_of_wheel=any(root.glob("*.dist-info/WHEEL")),
    )


def _undeclared_arguments(library: KnownLibrary, files: Mapping[str, BuildFile]) -> Iterator[str]:
    """Yield a warning for each fetch whose ARG is set in its Dockerfile, but not in its stage."""
    for name, file in files.items():
        for use in file.uses if file.kind == "dockerfile" else ():
            if not (use.command and use.command.file == name and fetches_library(use, library)):
                continue
            for variable in use.ref.value.split(UNKNOWN)[1::2]:
                values = file.variables.values.get(variable)
                if values and all(value.is_known for value in values):
                    yield (
                        f"{name}:{_line(file, use.command)}: this stage does not declare "
                        f"`ARG {variable}`, so that pin of {library.name} has no effect here"
                    )


def _pin(
    library: KnownLibrary, files: Mapping[str, BuildFile], span: Span, uses: Sequence[PinUse]
) -> EnginePin:
    """Return the pin that is written at `span`, given all the uses of it."""
    file = files[span.file]
    platform = platform_of(library, uses, files, span.file)
    # Prefer a use that has a URL to one that knows only a folder's or the library's name.
    own = [use for use in uses if normalised(use.target.value) not in library.companions]
    best = max(own or uses, key=lambda use: "/" in use.target.value)
    target = without_credentials(best.target.value)
    if best.kind == "pypi":
        url = ""
        # Another platform's wheel may have the same name, and come from a fork.
        is_at_home = platform == library.platforms[0]
        repository = library.distributions[normalised(target)] if is_at_home else ""
        ref = f"{target.replace('_', '-')}=={best.ref.value}"
    else:
        url = target if ":" in target and best.target.is_known else ""
        repository = repository_of(target)
        if "/" not in repository:
            repository = library.repository
        ref = best.ref.value
    named_gpus = _gpus_of_uses(uses) or gpus_in(span.file)
    return EnginePin(
        library=library.name,
        kind=best.kind,
        repository=repository,
        url=url,
        ref=ref,
        # A file's name may not be valid UTF-8, and this one is printed.
        file=span.file.encode(errors="surrogateescape").decode(errors="replace"),
        line=_line(file, span),
        span=span,
        around=best.ref.around(span) if ref else ("", ""),
        archs=named_gpus or _gpus_built_for(file, library),
        gpu_specific=bool(named_gpus),
        commands=frozenset(use.command for use in uses if use.command),
        conditional=all(use.ref.arms for use in uses),
        needs_name=_needs_name(uses),
        needs_full_sha=any(use.needs_full_sha and not use.has_fallback for use in uses),
        tied_to=max(use.tied_to for use in uses),
        platform=platform,
        is_companion=not own,
        is_locked=file.kind == "lock" or span.file.endswith("Pipfile.lock"),
        is_in_cmake=all(use.command and files[use.command.file].kind == "cmake" for use in uses),
        ignored=_reason_to_ignore(file, span),
        local_version=_local_version(uses),
    )


def _local_version(uses: Sequence[PinUse]) -> str:
    """Return what follows the `+` of a release's version, if all uses have the same known text."""
    first, *others = {use.local_version.removeprefix("+") for use in uses}
    return "" if others or UNKNOWN in first else first


def _line(file: BuildFile, span: Span) -> int:
    return file.text.value.count("\n", 0, span.start) + 1


def _reason_to_ignore(file: BuildFile, span: Span) -> str:
    """Return the reason in a `# kmatrix: ignore` on a pin's line, or alone on the line above."""
    number = _line(file, span)
    above, own = ["", *file.text.value.split("\n", number)][number - 1 : number + 1]
    comment = _IGNORE_COMMENT.search(own) or _IGNORE_COMMENT.match(above.lstrip())
    if not comment:
        return ""
    reason = comment["reason"].encode("latin-1").decode(errors="replace").strip()
    if not reason:
        message = f"{span.file}:{number}: a pin is ignored with no reason"
        raise InputError(message, hint="write `# kmatrix: ignore REASON`")
    return reason


def _gpus_of_uses(uses: Sequence[PinUse]) -> frozenset[str]:
    """Return the GPUs that the uses are for, or none if one of them is for any GPU."""
    gpus = [use.ref.gpus or use.gpus for use in uses]
    return frozenset[str]().union(*gpus) if all(gpus) else frozenset()


def _gpus_built_for(file: BuildFile, library: KnownLibrary) -> frozenset[str]:
    """Return the archs in the library's own variable, such as AITER_ROCM_ARCH, or in GPU_ARCHS."""
    variables = file.variables.values
    names = [name for name in variables if library.is_named_in(name, _ARCHS_SUFFIX)]
    values = [value for name in names or ["GPU_ARCHS"] for value in variables.get(name, ())]
    return gpus_in(" ".join(value.value for value in values))


def _needs_name(uses: Sequence[PinUse]) -> str:
    """Return the construct that keeps these uses from taking a SHA, or "" if they can take one."""
    for use in uses:
        if use.needs_name and not use.has_fallback:
            return use.needs_name
    # A fallback helps only if some use does take a SHA. That one's "" is then the least.
    return min(use.needs_name for use in uses)
