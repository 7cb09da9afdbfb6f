"""`kmatrix pull`: fetch the best published image for this host."""

import argparse
from functools import partial
from typing import Any

from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.daemon import Daemon
from kmatrix.errors import InputError, MachineError
from kmatrix.host import gpus
from kmatrix.host.machine import free_disk
from kmatrix.matrix.cells import Matrix
from kmatrix.project.project import repository_name
from kmatrix.pull import explain, fetch
from kmatrix.pull.choice import PullRequirements
from kmatrix.pull.engines import WantedEngine
from kmatrix.pull.target import Target
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Repository


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "name",
        nargs="?",
        metavar="REPOSITORY",
        help="where to pull from; default: KMATRIX_REPOSITORY, or the matrix's",
    )
    add("--repository", help="REPOSITORY, given as a flag")
    add("--engine", help="only images that work with it: vllm, vllm==0.35.0 or vllm-0.35")
    add("--library", help="only this library's images")
    add("--platform", choices=("rocm", "cuda"), help="only this platform's images")
    add("--cell", action="append", default=[], metavar="GLOB", help="only these cells")
    add("--toolchain", action="store_true", help="also images that compile and cannot run models")
    add("--dry-run", action="store_true", help="choose, and pull nothing; needs no Docker")
    add = parser.add_argument_group("in place of what this host has").add_argument
    add("--gpu", "--arch", help="a model (H100, MI300X), an arch (sm_90, gfx942), or none")
    add(
        "--cpu",
        choices=("amd64", "arm64", "x86_64", "aarch64"),
        metavar="{amd64,arm64}",
        help="the CPU architecture of the host that will run the image",
    )
    add("--driver", metavar="VERSION", help="the NVIDIA driver's version, as in 580.65.06")


def run(args: argparse.Namespace, context: CommandContext) -> int:

    if args.name and args.repository and args.name != args.repository:
        raise InputError("the repository is given twice, and not the same")
    if context.packages_only and not args.dry_run:
        raise InputError("no image is pulled with --packages-only", hint="--dry-run only chooses")
    local_gpus = gpus.detect()
    target = Target.describe(local_gpus, args.gpu, args.cpu, args.driver)
    repository = Repository.open(_repository(args.name or args.repository, context))
    cards = fetch.published(repository)
    engines = [engine for card in cards for engine in card.engines]
    engine = None if args.engine is None else WantedEngine.parse(args.engine, engines)
    wanted = PullRequirements(
        target, engine, args.library, args.platform, args.cell, args.toolchain
    )
    fetch.check_selection(cards, wanted, repository.name)
    if not (local_gpus or args.gpu or args.platform or args.library or args.cell):
        raise fetch.no_gpu(cards)

    choice = fetch.choose_available(repository, cards, wanted)
    print(explain.text(choice, wanted, context.stream), file=context.stream, flush=True)
    document: dict[str, Any] = {"repository": repository.name, **explain.as_json(choice, wanted)}
    if not choice.best:
        error = fetch.nothing_fits(choice, wanted, repository.name)
        return context.fail(error, document | {"pulled": False, "run": None})
    daemon = None if args.dry_run else _pull(choice.best.card, context)
    has_amd_gpu = any(gpu.platform == "rocm" for gpu in local_gpus)
    devices = explain.Devices(gpus.amd_groups() if has_amd_gpu else (), _has_only_cdi(daemon))
    line = explain.run_line(choice.best, devices)
    context.show(line, document | {"pulled": not args.dry_run, "run": line})
    return 0


def _repository(given: str | None, context: CommandContext) -> str:
    """Return the repository to pull from. The matrix is read only if nothing else names one."""
    name = repository_name(given, None)
    if not name and context.has_matrix:
        name = repository_name(None, Matrix.read(context.matrix))
    if not name:
        hint = "name it, as in `kmatrix pull ghcr.io/example/kernels`, or set KMATRIX_REPOSITORY"
        raise InputError("there is no repository to pull from", hint=hint)
    return name


def _pull(card: CellSummary, context: CommandContext) -> Daemon:
    """Pull the image, and return the daemon that now has it."""
    try:
        daemon = Daemon.connect()
    except MachineError as error:
        raise MachineError(error.message, hint=f"{error.hint}; --dry-run needs none") from error
    if daemon.data_folder:
        free = free_disk(daemon.data_folder)
        if free < 2 * card.size:  # the size is that of the compressed layers
            context.say(f"warning: Docker has only {explain.size(free)} of disk left")
    with live_progress() as progress:
        progress.step(card.cell, "pulling")
        fetch.pull(daemon, card, partial(progress.line, card.cell))
        progress.done(card.cell, "pulled")
    return daemon


def _has_only_cdi(daemon: Daemon | None) -> bool:
    """Return whether Docker reaches NVIDIA GPUs through CDI alone, with no `nvidia` runtime."""
    info = daemon.info if daemon else {}
    listed = {device.get("ID") for device in info.get("DiscoveredDevices") or ()}
    return "nvidia.com/gpu=all" in listed and "nvidia" not in (info.get("Runtimes") or {})
