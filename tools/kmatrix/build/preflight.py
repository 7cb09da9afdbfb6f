"""Before a build: what it will download, whether the disk holds it, and how many cells at once."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from kmatrix.catalog import tags
from kmatrix.daemon import Daemon
from kmatrix.daemon.command import docker_command
from kmatrix.errors import KmatrixError, MachineError
from kmatrix.host.machine import GB, available_memory, free_disk
from kmatrix.images import origin
from kmatrix.images.layers import base_tag, system_tag
from kmatrix.images.lookup import find_image
from kmatrix.images.roots import tag_of
from kmatrix.images.stages import StageRunner
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.source import is_remote
from kmatrix.project.project import OfflineResolver
from kmatrix.store import Store

FLOOR = 2 * GB
# Rough sizes on disk. They only decide whether to warn.
_VENDOR_IMAGE = {"rocm": 40 * GB, "cuda": 15 * GB}
_EXTENSION, _CELL = 6 * GB, 1 * GB


@dataclass(frozen=True)
class Estimate:
    downloads: list[str]
    disk: int  # about what the work needs
    free: int
    to_build: int


def choose_parallelism(daemon: Daemon, cells: Sequence[Cell], asked: int | None) -> tuple[int, int]:
    """How many cells run at once, and how many threads each gets."""
    memory = int(daemon.info["MemTotal"])
    if daemon.data_folder:
        memory = min(memory, available_memory() or memory)
    needs = [max(library.memory for library in cell.libraries) for cell in cells]
    return divide(int(daemon.info["NCPU"]), memory, [int(need * GB) for need in needs], asked)


def single_job_runner(store: Store, *, packages_only: bool) -> StageRunner:
    """Connect to Docker, and return a stage runner for work on one image at a time."""
    daemon = Daemon.connect()
    _, threads = choose_parallelism(daemon, [], 1)
    return StageRunner(daemon, store, packages_only, threads)


def divide(cpus: int, memory: int, needs: Sequence[int], asked: int | None) -> tuple[int, int]:
    hungriest = sorted(needs, reverse=True)
    fitting = sum(sum(hungriest[:count]) <= memory for count in range(1, len(needs) + 1))
    jobs = max(1, min(asked or min(cpus, fitting), len(needs)))
    # Cells rarely compile at the same moment, so each may use every core that memory allows.
    return jobs, max(1, min(cpus, memory // jobs // (2 * GB)))


def forecast(
    known: OfflineResolver,
    stages: StageRunner,
    cells: Sequence[Cell],
    published: Container[str] = (),
) -> Estimate:
    """`published` are the tags of the repository that the build reuses."""
    wanted: dict[str, int] = {}
    to_build = 0
    for cell in cells:
        with contextlib.suppress(KmatrixError):
            plan = known.plan(cell)
            if find_image(stages, plan) or tags.image(plan.fingerprint) in published:
                continue
        if _is_in_reach(known, stages, cell):
            to_build += 1
            wanted |= dict(_downloads(known, stages, cell, published))
    places = filter(None, (stages.daemon.data_folder, stages.store.root))
    free, place = min((free_disk(each), each) for each in places)
    if to_build:
        docker_command()
        if free < FLOOR:
            hint = "`kmatrix clean` frees what we use"
            raise MachineError(f"only {free / GB:.1f} GB is free at {place}", hint=hint)
    return Estimate(list(wanted), sum(wanted.values()) + to_build * _CELL, free, to_build)


def _is_in_reach(known: OfflineResolver, stages: StageRunner, cell: Cell) -> bool:
    image = cell.base.image
    if not stages.packages_only or not image or origin.debian_suite(image):
        return True
    return _has_root(known, stages, cell)


def _has_root(known: OfflineResolver, stages: StageRunner, cell: Cell) -> bool:
    with contextlib.suppress(KmatrixError):
        if stages.daemon.image(tag_of(cell.base, known.root(cell))):
            return True
    local = (
        cell.base.image and not known.locked_digest(cell) and stages.daemon.image(cell.base.image)
    )
    # One that was pulled is asked for again, and its tag may have moved.
    return bool(local and (stages.packages_only or not local.digests))


def _downloads(
    known: OfflineResolver, stages: StageRunner, cell: Cell, published: Container[str]
) -> Iterator[tuple[str, int]]:
    base, has_system, has_base, is_shared = cell.base, False, False, False
    with contextlib.suppress(KmatrixError):
        root = known.root(cell)
        has_system = bool(stages.daemon.image(system_tag(base, root.identity)))
        packages = known.base_packages(cell, root)
        has_base = bool(stages.daemon.image(base_tag(base, root.identity, packages)))
        is_shared = tags.base(keys.base_key(base, root.identity, packages)) in published
    if is_shared and not has_base:
        has_base = True
        yield f"the published base {cell.base_name}", _EXTENSION
    if not (has_base or has_system or _has_root(known, stages, cell)):
        if not base.image:
            yield f"what {base.dockerfile and base.dockerfile.path} fetches", _EXTENSION
        elif origin.debian_suite(base.image):
            yield f"{base.image}, from its registry or else from the Debian mirror", 0
        else:
            yield f"the image {base.image}", _VENDOR_IMAGE[base.platform]
    if base.apt and not (has_base or has_system):
        yield f"apt: {' '.join(base.apt)}", _EXTENSION // 2
    if base.pip and not has_base:
        yield f"pip: {' '.join(base.pip)}", _EXTENSION // 2
    sources = {library.source_name: library.source for library in cell.libraries}
    sources |= {f"engines/{name}": each for name, each in known.project.matrix.engines.items()}
    for name, source in sources.items():
        with contextlib.suppress(KmatrixError):
            if known.project.fetcher.is_stored(source, known.source(name, source)):
                continue
        if source.kind == "pypi" or is_remote(source.location):
            yield f"the source of {source.label}", 0
