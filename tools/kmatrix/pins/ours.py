"""Which of the matrix's pins belong in an engine's tree, and how each is written there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.cells import PinnedLibrary, libraries_of
from kmatrix.matrix.lock import LockKey
from kmatrix.matrix.source import Source
from kmatrix.pins.known import squeezed
from kmatrix.pins.model import ScanResult
from kmatrix.project.project import Project


@dataclass(frozen=True)
class Ours:
    library: str
    name: str  # LIBRARY/PIN
    source: Source
    archs: frozenset[str]
    ref: str  # a tag, a SHA or NAME==VERSION
    commit: str  # if it is known
    is_commit: bool


def choose(project: Project, found: ScanResult, root: Path, names: Sequence[str]) -> list[Ours]:
    """The named pins; or for each library its only one, or else the one for this engine."""
    pins = libraries_of(project.matrix.cells)
    if names:
        chosen = [pin for name in names for pin in _named(pins, name, found)]
    else:
        libraries = {pin.library for pin in found.pins} & {pin.recipe.name for pin in pins}
        chosen = [_for_engine(project, library, root) for library in sorted(libraries)]
    if not chosen:
        hint = "`kmatrix pins scan` shows what is found; a wheel has no build files"
        raise InputError(f"{root} pins no library of {project.matrix.path}", hint=hint)
    by_name = {pin.source_name: pin for pin in pins}
    return [_ours(project, by_name[name]) for name in dict.fromkeys(chosen)]


def _named(pins: Sequence[PinnedLibrary], name: str, found: ScanResult) -> list[str]:
    """A bare name is that pin of each library that the tree has."""
    named = {
        pin.source_name: pin.recipe.name for pin in pins if name in (pin.pin_name, pin.source_name)
    }
    if not named:
        hint = suggest(name, {pin.source_name for pin in pins})
        raise InputError(f"--pin: the matrix has no pin {name!r}", hint=hint)
    present = {pin.library for pin in found.pins}
    return [pin for pin, library in named.items() if library in present] or list(named)


def _for_engine(project: Project, library: str, root: Path) -> str:
    pins = [pin for pin in libraries_of(project.matrix.cells) if pin.recipe.name == library]
    pins = [pin for pin in pins if not pin.source.vendored] or pins
    own = _project_names(root)
    engines = [
        name
        for name, source in project.matrix.engines.items()
        if Path(source.address) == root.resolve() or _engine_name(source) in own
    ]
    every = {pin.source_name for pin in pins}
    namesakes = {pin.source_name for pin in pins if squeezed(pin.pin_name) in own}
    serving = {pin.source_name for pin in pins if any(map(pin.serves, engines))}
    for candidates in (every, namesakes, serving):
        if len(candidates) == 1:
            return min(candidates)
    hint = f"choose with --pin: {', '.join(sorted(serving or every))}"
    raise InputError(f"{project.matrix.path} has several pins of {library}", hint=hint)


def _engine_name(source: Source) -> str:
    name = source.location.partition("==")[0].rstrip("/").rpartition("/")[2]
    return squeezed(name.removesuffix(".git"))


def _project_names(root: Path) -> set[str]:
    names = {root.resolve().name}
    for file in (root / "PKG-INFO", root / "pyproject.toml", root / "python" / "pyproject.toml"):
        if file.is_file():
            stated = r'(?m)^(?:Name: |name *= *")([\w.-]+)'
            names.update(re.findall(stated, file.read_text(errors="replace"))[:1])
    return set(map(squeezed, names))


def _ours(project: Project, library: PinnedLibrary) -> Ours:
    name, source = library.source_name, library.source
    if source.vendored or source.kind not in ("git", "pypi"):
        kind = "vendored package" if source.vendored else source.kind
        message = f"{source.where}: {name} is a {kind}, which an engine cannot pin"
        raise InputError(message, hint="choose a pin with a `commit`, a `ref` or `pypi`")
    entry = project.lock.get(LockKey.source(name, source)) or {}
    commit = entry.get("commit", source.commit)
    is_commit = bool(commit) and not entry.get("tag")  # a branch stands for what was locked
    ref = commit if is_commit else source.ref.removeprefix("refs/tags/") or source.location
    cells = [cell for cell in project.matrix.cells if cell.contains(name)]
    archs = frozenset(arch for cell in cells for arch in cell.base.archs)
    return Ours(library.recipe.name, name, source, archs, ref, commit, is_commit)
