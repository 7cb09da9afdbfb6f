"""The `include` lists of a workflow's matrices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from kmatrix.ci.runners import Labels, Runners, kinds, obstacle
from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell, libraries_of

MOST_JOBS = 256
Job = dict[str, Any]


def unplaced(cells: Iterable[Cell], runners: Runners) -> dict[str, str]:
    """The cells that no runner holds, each with the reason."""
    return {
        cell.id: f"{obstacle(cell)}; no `{'` or `'.join(kinds(cell))}` runner is named"
        for cell in cells
        if not runners.building(cell)
    }


def for_cells(cells: Sequence[Cell], runners: Runners) -> list[Job]:
    return _packed([(cell, _runner(cell, runners), "") for cell in cells])


def for_bases(cells: Sequence[Cell], runners: Runners) -> list[Job]:
    """One cell stands for each base."""
    first = {cell.base_name: cell for cell in sorted(cells, key=obstacle, reverse=True)}
    jobs = _packed([(cell, _runner(cell, runners), "") for cell in first.values()])
    names = {cell.id: name for name, cell in first.items()}
    return [job | {"name": names[job["cell"].split()[0]]} for job in jobs]


def for_gpus(cells: Sequence[Cell], runners: Runners) -> list[Job]:
    return _packed([(c, *pair) for c in cells for pair in runners.with_gpu(c).items()])


def for_pins(cells: Sequence[Cell], every: Sequence[Cell], runners: Runners) -> list[Job]:
    """Those that have an upstream. A bump builds all of a pin's cells, selected or not."""
    jobs = []
    followed = [
        library for library in libraries_of(cells) if library.source.kind in ("git", "pypi")
    ]
    for one in followed:
        its_cells = [cell for cell in every if cell.contains(one.source_name)]
        hardest = max(its_cells, key=lambda cell: (bool(obstacle(cell)), cell.base.cpu == "amd64"))
        jobs.append(
            {
                "name": f"{one.recipe.name}+{one.pin_name}",
                "library": one.recipe.name,
                "pin": one.pin_name,
                "runner": list(_runner(hardest, runners)),
                "build": bool(runners.building(hardest)),
            }
        )
    return _within_limit(jobs)


def _runner(cell: Cell, runners: Runners) -> Labels:
    return runners.building(cell) or runners.labels[cell.base.cpu]


def _packed(work: Sequence[tuple[Cell, Labels, str]]) -> list[Job]:
    """One job a cell. Beyond the limit, neighbours on a base share one."""
    if len(work) <= MOST_JOBS:
        return [_job([cell], labels, arch) for cell, labels, arch in work]
    queues: dict[tuple[Labels, str], list[Cell]] = defaultdict(list)
    for cell, labels, arch in sorted(work, key=lambda each: each[0].base_name):
        queues[labels, arch].append(cell)
    room = max(MOST_JOBS, len(queues))
    size = next(n for n in count(2) if sum(-(-len(q) // n) for q in queues.values()) <= room)
    return _within_limit(
        [
            _job(queue[start : start + size], labels, arch)
            for (labels, arch), queue in queues.items()
            for start in range(0, len(queue), size)
        ]
    )


def _job(cells: Sequence[Cell], labels: Labels, arch: str) -> Job:
    # No name in the matrix holds a plus, so these are unique, and fit for an artifact.
    name = "+".join(filter(None, (cells[0].id, arch, str(len(cells) - 1) if cells[1:] else "")))
    return {"name": name, "cell": " ".join(cell.id for cell in cells), "runner": list(labels)}


def _within_limit(jobs: list[Job]) -> list[Job]:
    if len(jobs) > MOST_JOBS:
        message = f"{len(jobs)} jobs are more than the {MOST_JOBS} that a matrix may have"
        raise InputError(message, hint="select fewer cells")
    return jobs
