"""Find the libraries at a site that no matrix describes, and which copy of each would load."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kmatrix.errors import BuildError, InputError, UnreachableError, suggest
from kmatrix.host.log import Log
from kmatrix.matrix.library import EXAMPLE_ARCHS, PortableRecipe, Shape, is_arch
from kmatrix.probe_client import protocol
from kmatrix.verify.target import CheckTarget


@dataclass(frozen=True)
class DiscoveryOptions:
    """What the user said, where the site cannot."""

    library: str | None = None
    archs: tuple[str, ...] = ()
    toolchain: bool = False
    only: tuple[Shape, ...] = ()
    warm: tuple[Shape, ...] = ()

    def among(self, known: Sequence[PortableRecipe]) -> list[PortableRecipe]:
        chosen = [each for each in known if self.library in (None, each.name)]
        if not chosen:
            hint = suggest(str(self.library), (each.name for each in known))
            raise InputError(f"there is no recipe {self.library!r}", hint=hint)
        return chosen

    def applied(self, subject: CheckTarget) -> CheckTarget:
        platform = subject.library.platform
        archs = tuple(arch for arch in self.archs if is_arch(platform, arch))
        if self.archs and not archs:
            message = f"--arch {self.archs[0]} is not a {platform} arch"
            raise InputError(message, hint=f"for example {EXAMPLE_ARCHS[platform]}")
        toolchain = subject.toolchain or self.toolchain
        archs = archs or subject.archs
        return replace(subject, archs=archs, toolchain=toolchain, only=self.only, warm=self.warm)


@dataclass(frozen=True)
class InstalledLibrary:
    subject: CheckTarget
    notes: list[str]


def discover(
    site: protocol.Environment,
    place: str,
    known: Sequence[PortableRecipe],
    request: DiscoveryOptions,
    log: Log,
) -> list[InstalledLibrary]:
    libraries = request.among(known)
    modules = {each.module: each.spec["vendored"] for each in libraries}
    job = {"check": "survey", "archs": [], "owns": [], "timeout": 120, "modules": modules}
    answer = protocol.ask(site, job, None, log)
    if not (facts := answer["data"]):
        cause = answer["cases"][0]["reason"]
        raise BuildError(f"the Python of {place} does not work: {cause}", log=log.path)
    found = [each for library in libraries for each in _found(site, library, facts, request)]
    if not found:
        hint = "install it there; for another library, put a recipe in docker/libraries/"
        raise InputError(f"{place} has no {' and no '.join(modules)}", hint=hint)
    return found


def _found(
    site: protocol.Environment,
    library: PortableRecipe,
    facts: dict[str, Any],
    request: DiscoveryOptions,
) -> Iterator[InstalledLibrary]:
    copies = facts["libraries"][library.module]
    installed, vendored = copies["installed"], copies["vendored"]
    if not installed and not vendored:
        return
    if installed:
        when = f"loads that only if {library.module} fails to import"
        notes = [f"{name} is the engine's own copy: it {when}" for name in vendored]
    else:
        notes = [f"{library.module} is not installed: {next(iter(vendored))} loads, and is tested"]
    archs = _gpu_archs(site, library) or [a for a in facts["archs"] if is_arch(library.platform, a)]
    if not archs and not request.archs:
        archs = [EXAMPLE_ARCHS[library.platform]]
        notes.append(f"no GPU says which arch to check, so {archs[0]} is; --arch names another")
    own = None if installed else next(iter(vendored.values()))
    subject = CheckTarget(library, tuple(dict.fromkeys(archs)), facts["toolchain"], vendored=own)
    yield InstalledLibrary(request.applied(subject), notes)


def _gpu_archs(site: protocol.Environment, library: PortableRecipe) -> list[str]:
    try:
        return [gpu.target for gpu in site.gpus() if gpu.platform == library.platform]
    except UnreachableError:
        return []
