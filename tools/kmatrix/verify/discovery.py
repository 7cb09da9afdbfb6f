"""Find the libraries in an image or a Python that no matrix describes, and which copy loads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kmatrix.errors import BuildError, InputError, UnreachableError, suggest
from kmatrix.host.log import Log
from kmatrix.matrix.library import EXAMPLE_ARCHS, PortableRecipe, Shape, is_arch
from kmatrix.probe_client import protocol
from kmatrix.records import CellResult, Verdict
from kmatrix.store import Store
from kmatrix.verify.target import CheckTarget

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class DiscoveryOptions:
    """What the user says on the command line, which overrides what is discovered."""

    library: str | None = None
    archs: tuple[str, ...] = ()
    toolchain: bool = False
    only: tuple[Shape, ...] = ()
    warm: tuple[Shape, ...] = ()

    def select(self, recipes: Sequence[PortableRecipe]) -> list[PortableRecipe]:
        """Return the recipe that `library` names or, if it names none, all of them."""
        chosen = [recipe for recipe in recipes if self.library in (None, recipe.name)]
        if not chosen:
            hint = suggest(str(self.library), (recipe.name for recipe in recipes))
            raise InputError(f"there is no recipe {self.library!r}", hint=hint)
        return chosen

    def apply_to(self, target: CheckTarget) -> CheckTarget:
        """Return the target with these options in place of what was discovered."""
        platform = target.library.platform
        archs = tuple(arch for arch in self.archs if is_arch(platform, arch))
        if self.archs and not archs:
            message = f"--arch {self.archs[0]} is not a {platform} arch"
            raise InputError(message, hint=f"for example {EXAMPLE_ARCHS[platform]}")
        return replace(
            target,
            archs=archs or target.archs,
            toolchain=target.toolchain or self.toolchain,
            only=self.only,
            warm=self.warm,
        )


@dataclass(frozen=True)
class InstalledLibrary:
    """A library that was found, and what the user should know of how it was."""

    target: CheckTarget
    notes: list[str]

    def result(self, name: str, verdict: Verdict, store: Store) -> CellResult:
        """Return what a command reports once the library is checked."""
        recipe = self.target.library
        logs = [check.log for check in verdict.checks if check.status == "failed" and check.log]
        return CellResult(
            id=name,
            platform=recipe.platform,
            toolchain=self.target.toolchain,
            verdict=verdict,
            fingerprint=self.target.fingerprint,
            libraries=[recipe.name],
            notes=list(self.notes),
            log=store.path(logs[0]) if logs else None,
        )


def discover(
    environment: protocol.Environment,
    place: str,
    recipes: Sequence[PortableRecipe],
    options: DiscoveryOptions,
    log: Log,
) -> list[InstalledLibrary]:
    """Return those of the recipes' libraries that are there. `place` names it in messages."""
    recipes = options.select(recipes)
    modules = {recipe.module: recipe.spec["vendored"] for recipe in recipes}
    job = {"check": "survey", "archs": [], "owns": [], "modules": modules}
    answer = protocol.ask(environment, job | {"timeout": _TIMEOUT_SECONDS}, {}, log)
    facts = answer["data"]
    if not facts:
        cause = answer["cases"][0]["reason"]
        raise BuildError(f"the Python of {place} does not work: {cause}", log=log.path)

    found = []
    for recipe in recipes:
        copies = facts["libraries"][recipe.module]
        if copies["installed"] or copies["vendored"]:
            found.append(_describe(environment, recipe, facts, options))
    if not found:
        hint = "install it there; for another library, put a recipe in docker/libraries/"
        raise InputError(f"{place} has no {' and no '.join(modules)}", hint=hint)
    return found


def _describe(
    environment: protocol.Environment,
    recipe: PortableRecipe,
    facts: dict[str, Any],
    options: DiscoveryOptions,
) -> InstalledLibrary:
    """Decide which copy of a library to check, and for which archs."""
    copies = facts["libraries"][recipe.module]
    vendored = copies["vendored"]  # engines' own copies: each one's folder, by its module
    if copies["installed"]:
        folder = None
        when = f"loads that only if {recipe.module} fails to import"
        notes = [f"{module} is the engine's own copy: it {when}" for module in vendored]
    else:
        module, folder = next(iter(vendored.items()))
        notes = [f"{recipe.module} is not installed: {module} loads, and is tested"]

    archs = _gpu_archs(environment, recipe.platform)
    if not archs:
        archs = [arch for arch in facts["archs"] if is_arch(recipe.platform, arch)]
    if not archs and not options.archs:
        archs = [EXAMPLE_ARCHS[recipe.platform]]
        notes.append(f"no GPU says which arch to check, so {archs[0]} is; --arch names another")

    target = CheckTarget(
        library=recipe,
        archs=tuple(dict.fromkeys(archs)),
        toolchain=facts["toolchain"],
        vendored=folder,
    )
    return InstalledLibrary(options.apply_to(target), notes)


def _gpu_archs(environment: protocol.Environment, platform: str) -> list[str]:
    """Return the archs of the GPUs at hand, or none if those cannot be known."""
    try:
        return [gpu.target for gpu in environment.gpus() if gpu.platform == platform]
    except UnreachableError:
        return []
