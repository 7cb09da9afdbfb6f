"""`kmatrix build --bases-only`: build each base once, so that many runners can share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from kmatrix.build.resolver import Resolver
from kmatrix.catalog import tags
from kmatrix.errors import BuildError, KmatrixError, UnreachableError
from kmatrix.images import probe
from kmatrix.images.bases import find_finished
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.records.results import combined_exit_status


@dataclass
class BaseResult:
    """What became of one base. `--json` prints every field but `exit_status`."""

    id: str
    status: Literal["built", "published", "skipped", "failed", "unbuilt"] = "unbuilt"
    reason: str = ""
    key: str | None = None
    tags: list[str] = field(default_factory=list)
    rebuilt: bool = False  # this run built it
    exit_status: int = 0  # of the error that stopped it, if one did

    @property
    def is_ready(self) -> bool:
        """Whether the base exists, here or in the repository."""
        return self.status in ("built", "published")


def build_bases(resolver: Resolver, cells: Sequence[Cell], *, pull: bool) -> list[BaseResult]:
    """Build the cells' bases one after another, and go on past those that fail.

    A base that is published already is left in the repository, unless `pull` asks for it.
    """
    cell_by_base = {cell.base_name: cell for cell in cells}
    results = []
    for name, cell in cell_by_base.items():
        result = BaseResult(name)
        try:
            _build(resolver, cell, result, pull=pull)
        except UnreachableError as error:
            result.status = "skipped"
            result.reason = str(error)
        except BuildError as error:
            result.status = "failed"
            result.reason = f"{error}\n  log: {error.log}" if error.log else str(error)
            result.exit_status = error.exit_status
        except KmatrixError as error:
            result.reason = str(error)
            result.exit_status = error.exit_status
        resolver.progress.done(cell.id, result.status)
        results.append(result)
    return results


def exit_status(results: Sequence[BaseResult], *, strict: bool) -> int:
    """Return the exit status of a run that built these bases."""
    statuses = [result.exit_status for result in results]
    return combined_exit_status(statuses, [result.is_ready for result in results], strict=strict)


def _build(resolver: Resolver, cell: Cell, result: BaseResult, *, pull: bool) -> None:
    """Build one cell's base. `result` is filled in step by step, so a failure keeps its key."""
    remote = resolver.remote
    root = resolver.root(cell)
    packages = resolver.base_packages(cell, root)
    result.key = keys.base_key(cell.base, root.identity, packages)
    remote_tag = tags.base(result.key)
    published = [remote.repo.at(remote_tag)] if remote and remote_tag in remote.tags else []
    if pull or not published:
        stages = resolver.stages
        builder = resolver.base_builder(cell, root)
        existed = find_finished(stages.daemon, cell.base, root, packages)
        local_tag = builder.finished(packages)
        # Make sure now that its Python runs, because a published base is never replaced.
        probe.inventory(stages, local_tag, builder.activity)
        result.tags = [local_tag]
        result.rebuilt = not existed and not published
    result.status = "published" if published else "built"
    result.tags += published
