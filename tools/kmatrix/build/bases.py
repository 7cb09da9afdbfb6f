"""`kmatrix build --bases-only`: build each base once, so that many runners can share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kmatrix.build.resolver import Resolver
from kmatrix.catalog import tags
from kmatrix.errors import BuildError, KmatrixError, UnreachableError
from kmatrix.images import probe
from kmatrix.images.bases import finished_tags
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.records.results import combined_exit_status


@dataclass
class BaseResult:
    id: str
    status: str = "unbuilt"  # or built, published, skipped, failed
    reason: str = ""
    key: str | None = None
    tags: list[str] = field(default_factory=list)
    rebuilt: bool = False
    exit_status: int = 0

    @property
    def is_ready(self) -> bool:
        return self.status in ("built", "published")


def build_bases(resolver: Resolver, cells: Sequence[Cell], *, pulls: bool) -> list[BaseResult]:
    results = []
    for name, cell in {cell.base_name: cell for cell in cells}.items():
        results.append(result := BaseResult(name))
        try:
            _build(resolver, cell, result, pulls=pulls)
        except UnreachableError as error:
            result.status, result.reason = "skipped", str(error)
        except KmatrixError as error:
            result.reason, result.exit_status = str(error), error.exit_status
            if isinstance(error, BuildError):
                result.status = "failed"
                result.reason += f"\n  log: {error.log}" if error.log else ""
        resolver.watcher.done(cell.id, result.status)
    return results


def _build(resolver: Resolver, cell: Cell, result: BaseResult, *, pulls: bool) -> None:
    remote, root = resolver.remote, resolver.root(cell)
    packages = resolver.base_packages(cell, root)
    key = result.key = keys.base_key(cell.base, root.identity, packages)
    published = [remote.repo.at(tags.base(key))] if remote and tags.base(key) in remote.tags else []
    if pulls or not published:
        builder, daemon = resolver.bases(cell, root), resolver.stages.daemon
        was_here = any(map(daemon.image, finished_tags(cell.base, root, packages)))
        tag = builder.finished(packages)
        probe.inventory(
            resolver.stages, tag, builder.activity
        )  # a published base is never replaced
        result.tags, result.rebuilt = [tag], not (was_here or published)
    result.status = "published" if published else "built"
    result.tags += published


def exit_status(results: Sequence[BaseResult], *, strict: bool) -> int:
    statuses = [each.exit_status for each in results]
    return combined_exit_status(statuses, [each.is_ready for each in results], strict=strict)
