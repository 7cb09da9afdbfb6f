"""`list --format bake`: a file for `docker buildx bake`, and the contexts that it names."""

import contextlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kmatrix.build.resolver import Resolver
from kmatrix.daemon.build import csv_fields
from kmatrix.errors import MachineError, UnreachableError
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.images import bake_context, network, origin, roots
from kmatrix.images.bases import finished_tags
from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell
from kmatrix.matrix.cells import Cell
from kmatrix.project.project import NotLocked, OfflineResolver, Project
from kmatrix.registry import Repository
from kmatrix.store import digest

# Below the working folder, since bake asks before it reads anywhere else.
FOLDER = Path(".kmatrix-bake")


@dataclass(frozen=True)
class Bake:
    document: dict[str, Any]
    left_out: dict[str, str]  # a cell -> why


def bake(project: Project, cells: Sequence[Cell], watcher: ProgressReporter) -> Bake:
    """Sources are fetched. The daemon is needed only for a root that no registry has."""
    resolver, targets, left_out = _Planner(project, watcher, "trial"), {}, {}
    names = target_names([cell.id for cell in cells])
    for cell in cells:
        try:
            if any(library.pin.warm for library in cell.libraries):
                raise UnreachableError("its warm layer is made on a GPU, by `kmatrix build`")
            target = _escaped(_target(resolver, resolver.plan(cell)))
            chosen = f'${{KMATRIX_NETWORK == "" ? "{target["network"]}" : KMATRIX_NETWORK}}'
            targets[names[cell.id]] = target | {"network": chosen}
        except UnreachableError as error:
            hint = "; `kmatrix lock` adds it" if isinstance(error, NotLocked) else ""
            left_out[cell.id] = error.message + hint
        finally:
            watcher.done(cell.id)
    if not targets:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in left_out.items())
        raise MachineError(f"none of these cells can be baked:{causes}")
    variables = {"KMATRIX_NETWORK": {"default": ""}}
    groups = {"default": {"targets": list(targets)}}
    return Bake({"variable": variables, "group": groups, "target": targets}, left_out)


def target_names(cells: Sequence[str]) -> dict[str, str]:
    """Bake takes no dot in a name."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", cell) for cell in cells]
    return {
        cell: name if name == cell or plain.count(name) == 1 else f"{name}-{digest(cell)[:8]}"
        for cell, name in zip(cells, plain, strict=True)
    }


class _Planner(Resolver):
    """Finds only what is quick to find: resolving pip packages would build a base."""

    def root(self, cell: Cell) -> Root:
        with contextlib.suppress(NotLocked):
            known = OfflineResolver.root(self, cell)
            if known.kind == "registry" and not self.project.packages_only:
                return known
        return super().root(cell)

    _resolve_base_pip = OfflineResolver._resolve_base_pip
    pin_packages = OfflineResolver.pin_packages


def _target(resolver: Resolver, plan: ResolvedCell) -> dict[str, Any]:
    cell, activity = plan.cell, Activity(plan.cell.id, resolver.watcher)
    start = resolver.once(("bake", cell.base_name), partial(_start, resolver, plan, activity))
    folder = FOLDER / cell.id
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / ".gitignore").write_text("*\n")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)  # the secret has the mirrors' passwords
    isolate, has_bridge = resolver.once("traits", partial(_daemon_traits, resolver))
    base = cell.base
    fetches = any(library.pin.pip for library in cell.libraries) or (
        not start.is_finished and (base.apt or base.pip or base.commands)
    )
    context = folder / "context"
    labels = bake_context.write(
        plan, start, resolver.project.fetcher, activity, context, isolate=isolate
    )
    return {
        "context": str(context),
        "target": "image",
        "platforms": [f"linux/{cell.base.cpu}"],
        "args": {"PARENT_USER": start.user},
        "labels": labels,
        "tags": [cell.tag(plan.fingerprint)],
        "secret": [csv_fields("id=network", f"src={network.write(folder, cell.base.index)}")],
        "attest": ["type=provenance,disabled=true"],
        "output": ["type=docker"],
        "network": "default" if has_bridge else "host" if fetches else "none",
    }


def _start(resolver: Resolver, plan: ResolvedCell, activity: Activity) -> bake_context.Start:
    cell, base = plan.cell, plan.cell.base
    if plan.root.kind == "registry" and not resolver.project.packages_only:
        name = origin.repository(str(base.image))
        repository = Repository.open(name)
        config = repository.config(repository.image(plan.root.identity, base.cpu))
        user = (config.get("config") or {}).get("User") or ""
        return bake_context.Start(f"{name}@{plan.root.identity}", user)
    # Only this daemon can build the cell, so the base that it has may as well be used.
    daemon = resolver.stages.daemon
    for tag in finished_tags(base, plan.root, plan.base_packages):
        if image := daemon.image(tag):
            return bake_context.Start(tag, image.user, is_finished=True)
    tag = roots.provide(resolver.stages, base, plan.root, resolver.user_dockerfile(cell), activity)
    return bake_context.Start(tag, daemon.require(tag).user)


def _daemon_traits(resolver: Resolver) -> tuple[bool, bool]:
    """Whether its BuildKit sets the network for each step, and whether it has a bridge."""
    with contextlib.suppress(MachineError):
        daemon = resolver.stages.daemon
        return not daemon.version.startswith("20."), daemon.has_bridge
    return True, True


def _escaped(value: Any) -> Any:
    """Bake reads each string as a template."""
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("${", "$${").replace("%{", "%%{")
