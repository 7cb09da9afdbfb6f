import argparse
from typing import TYPE_CHECKING, Any

from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError, MachineError

if TYPE_CHECKING:
    from kmatrix.daemon import Daemon
    from kmatrix.records.summary import CellSummary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="REPOSITORY", help="or KMATRIX_REPOSITORY, or the matrix's")
    add("--repository", help="the same, as a flag")
    add("--engine", help="only images that work with it: vllm, vllm==0.35.0 or vllm-0.35")
    add("--library", help="only this library's images")
    add("--platform", choices=("rocm", "cuda"), help="only this platform's images")
    add("--cell", action="append", default=[], metavar="GLOB", help="only these cells")
    add("--toolchain", action="store_true", help="also images that compile and cannot run models")
    add("--dry-run", action="store_true", help="choose, and pull nothing; needs no Docker")
    add = parser.add_argument_group("in place of what this host has").add_argument
    add("--gpu", "--arch", help="a model (H100, MI300X), an arch (sm_90, gfx942), or none")
    add("--cpu", choices=("amd64", "arm64", "x86_64", "aarch64"), metavar="{amd64,arm64}")
    add("--driver", metavar="VERSION", help="NVIDIA's, as in 580.65.06")


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.host import gpus
    from kmatrix.pull import explain, fetch
    from kmatrix.pull.choice import PullRequirements
    from kmatrix.pull.engines import WantedEngine
    from kmatrix.pull.target import Target
    from kmatrix.registry import Repository

    if args.name and args.repository and args.name != args.repository:
        raise InputError("the repository is given twice, and not the same")
    if context.packages_only and not args.dry_run:
        raise InputError("no image is pulled with --packages-only", hint="--dry-run only chooses")
    found = gpus.detect()
    target = Target.describe(found, args.gpu, args.cpu, args.driver)
    repository = Repository.open(_repository(args.name or args.repository, context))
    cards = fetch.published(repository)
    engines = [engine for card in cards for engine in card.engines]
    engine = None if args.engine is None else WantedEngine.parse(args.engine, engines)
    wish = PullRequirements(target, engine, args.library, args.platform, args.cell, args.toolchain)
    fetch.check_selection(cards, wish, repository.name)
    if not (found or args.gpu or args.platform or args.library or args.cell):
        raise fetch.no_gpu(cards)

    choice = fetch.choose_available(repository, cards, wish)
    print(explain.text(choice, wish, context.stream), file=context.stream, flush=True)
    document: dict[str, Any] = {"repository": repository.name, **explain.as_json(choice, wish)}
    if not choice.best:
        error = fetch.nothing_fits(choice, wish, repository.name)
        context.complain(error)
        problem = {"message": error.message, "hint": error.hint}
        context.show("", document | {"pulled": False, "run": None, "error": problem})
        return error.exit_status
    daemon = None if args.dry_run else _pull(choice.best.card, context)
    is_here = any(gpu.platform == "rocm" for gpu in found)
    devices = explain.Devices(gpus.amd_groups() if is_here else (), _has_only_cdi(daemon))
    line = explain.run_line(choice.best, devices)
    context.show(line, document | {"pulled": not args.dry_run, "run": line})
    return 0


def _repository(given: str | None, context: CommandContext) -> str:
    from kmatrix.matrix.cells import Matrix
    from kmatrix.project.project import repository_name

    name = repository_name(given, None)
    if not name and context.has_matrix:
        name = repository_name(None, Matrix.read(context.matrix))
    if not name:
        hint = "name it, as in `kmatrix pull ghcr.io/example/kernels`, or set KMATRIX_REPOSITORY"
        raise InputError("there is no repository to pull from", hint=hint)
    return name


def _pull(card: "CellSummary", context: CommandContext) -> "Daemon":
    from functools import partial

    from kmatrix.console.progress import watching
    from kmatrix.daemon import Daemon
    from kmatrix.host.machine import free_disk
    from kmatrix.pull import explain, fetch

    try:
        daemon = Daemon.connect()
    except MachineError as error:
        raise MachineError(error.message, hint=f"{error.hint}; --dry-run needs none") from error
    if daemon.data_folder and (free := free_disk(daemon.data_folder)) < 2 * card.size:
        context.say(f"warning: Docker has only {explain.size(free)} of disk left")
    with watching() as progress:
        progress.step(card.cell, "pulling")
        fetch.pull(daemon, card, partial(progress.line, card.cell))
        progress.done(card.cell, "pulled")
    return daemon


def _has_only_cdi(daemon: "Daemon | None") -> bool:
    info = daemon.info if daemon else {}
    listed = {each.get("ID") for each in info.get("DiscoveredDevices") or ()}
    return "nvidia.com/gpu=all" in listed and "nvidia" not in (info.get("Runtimes") or {})
