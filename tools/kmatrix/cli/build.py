import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import counted, plain, table
from kmatrix.errors import DeniedError, DownError, InputError
from kmatrix.records.documents import as_json

if TYPE_CHECKING:
    from kmatrix.build.bases import BaseResult
    from kmatrix.build.preflight import Estimate
    from kmatrix.build.resolver import Resolver
    from kmatrix.matrix.cells import Cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_running(parser)
    parser.add_argument("--locked", action="store_true", help="fail rather than add to the lock")
    parser.add_argument("--wheel-dir", type=Path, metavar="DIR", help="copy each cell's wheel here")
    parser.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="NAME=SOURCE",
        help="try another source for a pin; the matrix, its lock and kmatrix:CELL stay as they are",
    )
    options.add_emulate(parser)
    parser.add_argument(
        "--repository",
        help="reuse what is published here; default: KMATRIX_REPOSITORY, or the matrix's",
    )
    parser.add_argument(
        "--pull", action="store_true", help="fetch a published image even if no check needs it"
    )
    parser.add_argument("--builder", metavar="NAME", help="compile wheels on this buildx builder")
    parser.add_argument("--bases-only", action="store_true", help="build only the cells' bases")
    parser.add_argument(
        "--export", type=Path, metavar="DIR", help="write here what `publish --from` takes"
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    if args.export and args.pin:
        raise InputError("--export cannot go with --pin: a trial is never published")
    if args.bases_only and (args.pin or args.wheel_dir or args.require_gpu):
        raise InputError("--bases-only builds no cell: leave out --pin, --wheel-dir, --require-gpu")
    if args.export and args.export.exists() and not args.export.is_dir():
        raise InputError(f"--export {args.export} is a file")
    return run_cells(
        args, context, args.pin, args.wheel_dir, locked=args.locked, emulate=args.emulate
    )


def run_cells(
    args: argparse.Namespace,
    context: CommandContext,
    trials: Sequence[str] = (),
    wheel_dir: Path | None = None,
    *,
    locked: bool = False,
    emulate: bool = False,
    verify_only: bool = False,
) -> int:
    from kmatrix.build import bases, preflight, run
    from kmatrix.build.resolver import Mode, Resolver
    from kmatrix.console.progress import watching
    from kmatrix.daemon import Daemon
    from kmatrix.images.buildx import BuildxBuilder
    from kmatrix.images.stages import StageRunner
    from kmatrix.matrix.selection import Selection
    from kmatrix.project.project import OfflineResolver, repository_name
    from kmatrix.records import exit_status
    from kmatrix.report import cells as report

    project = context.project()
    cells = Selection(args.cells, args.platform, args.build_all, trials).apply(project.matrix)
    if wheel_dir and wheel_dir.is_file():
        raise InputError(f"--wheel-dir {wheel_dir} is a file")
    daemon = Daemon.connect()
    jobs, threads = preflight.choose_parallelism(daemon, cells, args.jobs)
    pulls, export = getattr(args, "pull", False), getattr(args, "export", None)
    bases_only, repository = getattr(args, "bases_only", False), getattr(args, "repository", None)
    builder = None
    if name := getattr(args, "builder", None):
        builder = BuildxBuilder.find(name, repository_name(repository, project.matrix), jobs)
    stages = StageRunner(daemon, project.store, project.packages_only, threads, builder)
    with watching() as progress:
        mode: Mode = "refuse" if locked else "trial" if trials else "fill"
        resolver = Resolver(
            project, progress, mode, stages=stages, emulate=emulate, repository=repository
        )
        registry = _registry(context, resolver, strict=args.strict)
        if not verify_only:
            published = resolver.remote.tags if resolver.remote else ()
            forecast = preflight.forecast(OfflineResolver(project), stages, cells, published)
            _announce(context, daemon.version, jobs, forecast, is_of_cells=not bases_only)
        if bases_only:
            built, results = bases.build_bases(resolver, cells, pulls=pulls), []
            ready = {each.id for each in built if each.is_ready}
            cells = [cell for cell in cells if cell.base_name in ready]
        else:
            building = run.BuildRun(
                resolver, verify_only, needs_wheels=bool(wheel_dir), pulls=pulls
            )
            results = building.build_all(cells, jobs)
        if export:
            _export(resolver, cells, export, bases_only=bases_only)
    if wheel_dir:
        run.deliver_wheels(results, wheel_dir)
    if bases_only:
        _show_bases(context, built, registry)
    else:
        context.show(report.summary(results, context.stream), as_json(results) | registry)
    for result in results if wheel_dir else ():
        if result.wheel and result.verdict.status != "failed":
            context.say(f"wrote {result.wheel}")
    if resolver.written:
        context.say(f"added to {project.lock_path}: {', '.join(map(str, resolver.written))}")
    if bases_only:
        return bases.exit_status(built, strict=args.strict)
    return exit_status(results, strict=args.strict, require_gpu=args.require_gpu)


def _registry(context: CommandContext, resolver: "Resolver", *, strict: bool) -> dict[str, Any]:
    """Some registries deny a repository that does not exist yet, so that never stops a build."""
    if not resolver.repository or context.packages_only:
        return {}
    remote, fault = resolver.remote, resolver.registry_fault
    if strict and isinstance(fault, DownError):
        hint = "without --strict, or with --repository '', all is built here"
        raise DownError(f"nothing can be reused: {fault.message}", hint=hint)
    if fault:
        state = "denied" if isinstance(fault, DeniedError) else "down"
        what = "denies us" if state == "denied" else "is down"
        context.say(f"warning: the registry {what}, so nothing is reused: {fault}")
    else:
        state = "present" if remote and remote.tags else "absent"
    return {"registry": {"repository": resolver.repository, "state": state}}


def _export(
    resolver: "Resolver", cells: Sequence["Cell"], folder: Path, *, bases_only: bool
) -> None:
    from kmatrix.publish import export, gather

    folder.mkdir(parents=True, exist_ok=True)
    exporter = export.Exporter(folder, resolver.remote, resolver.watcher.step)
    for item in (gather.of_bases if bases_only else gather.of_cells)(resolver, cells):
        exporter.write(item)
        resolver.watcher.done(item.name, "exported")


def _show_bases(
    context: CommandContext, built: Sequence["BaseResult"], more: dict[str, Any]
) -> None:
    reasons = [plain(f"{each.id}: {each.reason}") for each in built if each.reason]
    rows = [(each.id, each.status, ", ".join(each.tags) or "-") for each in built]
    text = "\n".join([*reasons, table([("base", "status", "image"), *rows], context.stream)])
    entries = [{k: v for k, v in asdict(each).items() if k != "exit_status"} for each in built]
    context.show(text, {"bases": entries} | more)


def _announce(
    context: CommandContext, version: str, jobs: int, forecast: "Estimate", *, is_of_cells: bool
) -> None:
    if not forecast.to_build:
        return
    free, needed = forecast.free / 1e9, forecast.disk / 1e9
    cells = counted(forecast.to_build, "cell")
    jobs = min(jobs, forecast.to_build)
    work = f": {cells} to build, up to {jobs} at a time" if is_of_cells else ""
    context.say(f"Docker {version}, {free:.0f} GB free{work}")
    if forecast.downloads:
        context.say("\n  ".join(["will download:", *forecast.downloads]))
    if needed > free:
        context.say(f"warning: this may need about {needed:.0f} GB of disk")
