"""`kmatrix build`: build cells into images, and verify them."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kmatrix.build.bases import BaseResult
from kmatrix.build.orchestration import BuildOptions, BuildOutcome, run_build
from kmatrix.build.resolver import LockMode
from kmatrix.build.wheels import deliver_wheels
from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.console.text import plain, table
from kmatrix.errors import InputError
from kmatrix.host.log import ProgressReporter
from kmatrix.matrix.selection import Selection
from kmatrix.publish import export, gather
from kmatrix.records.documents import as_json
from kmatrix.report import cells as report
from kmatrix.verify.target import Simulation

DESCRIPTION = """
Build an image for each selected cell, and run the checks on it. Bases, wheels, images and check
results that are up to date are reused, from this machine or from the repository. An image that
passes is tagged `kmatrix:CELL`.
"""
EPILOG = """
A failed cell does not stop the others, and a cell whose image or repository cannot be reached is
skipped. The exit status is 1 if a build or a check failed, and 3 if the machine stopped the work or
no cell was verified.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `build`."""
    options.add_run_options(parser)
    parser.add_argument(
        "--locked",
        action="store_true",
        help="fail if the lock lacks an entry, instead of adding it",
    )
    parser.add_argument(
        "--wheel-dir",
        type=Path,
        metavar="DIR",
        help="copy the wheel of each cell that did not fail: into `DIR` if one cell is selected, "
        "and otherwise into `DIR/CELL`",
    )
    parser.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="NAME=SOURCE",
        help="build the pin NAME from another source, with that pin's patches: `DIST==VERSION`, "
        "`git+URL@REF`, a wheel's URL, a folder or an archive; the matrix, the lock and "
        "`kmatrix:CELL` do not change; may be repeated",
    )
    options.add_emulate(parser)
    parser.add_argument(
        "--repository",
        help="reuse the bases, wheels, images, results and caches published in this repository; "
        "pass `''` to reuse nothing; default: `KMATRIX_REPOSITORY`, or else the matrix's "
        "`repository`",
    )
    parser.add_argument(
        "--pull",
        action="store_true",
        help="pull a cell's published image even if no check needs to run in it",
    )
    parser.add_argument(
        "--builder",
        metavar="NAME",
        help="compile wheels on this buildx builder, which gets its bases through the repository",
    )
    parser.add_argument(
        "--bases-only", action="store_true", help="build the selected cells' bases, and no cell"
    )
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="save the images and their results in this folder, for `kmatrix publish --from`",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Build the selected cells or their bases, and print the results."""
    _refuse_conflicts(args)
    project = context.project()
    cells = Selection(args.cells, args.platform, args.all, args.pin).apply(project.matrix)
    if args.wheel_dir and args.wheel_dir.is_file():
        raise InputError(f"--wheel-dir {args.wheel_dir} is a file")
    build_options = BuildOptions(
        jobs=args.jobs,
        strict=args.strict,
        require_gpu=args.require_gpu,
        lock_mode=_lock_mode(args),
        emulate=args.emulate,
        repository=args.repository,
        builder=args.builder,
        pull=args.pull,
        needs_wheels=bool(args.wheel_dir),
        bases_only=args.bases_only,
    )
    with live_progress() as progress:
        outcome = run_build(project, cells, build_options, progress, context.say)
        if args.export:
            _export(outcome, args.export, progress, bases_only=args.bases_only)
    folder = args.wheel_dir
    wheels = deliver_wheels(outcome.cells, outcome.stack_wheels, folder) if folder else []
    if args.bases_only:
        _show_bases(context, outcome)
    else:
        _show_cells(context, outcome)
    for wheel in wheels:
        context.say(f"wrote {wheel}")
    _say_lock_changes(context, outcome)
    return outcome.exit_status


def verify_cells(args: argparse.Namespace, context: CommandContext, simulation: Simulation) -> int:
    """Run `kmatrix verify` on cells, which is a build that makes no image."""
    project = context.project()
    cells = Selection(args.cells, args.platform, args.all).apply(project.matrix)
    build_options = BuildOptions(
        jobs=args.jobs,
        strict=args.strict,
        require_gpu=args.require_gpu,
        verify_only=True,
        simulation=simulation,
    )
    with live_progress() as progress:
        outcome = run_build(project, cells, build_options, progress, context.say)
    _show_cells(context, outcome)
    _say_lock_changes(context, outcome)
    return outcome.exit_status


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if args.export and args.pin:
        raise InputError("--export cannot go with --pin: a trial is never published")
    if args.bases_only and (args.pin or args.wheel_dir or args.require_gpu):
        raise InputError("--bases-only builds no cell: leave out --pin, --wheel-dir, --require-gpu")
    if args.export and args.export.exists() and not args.export.is_dir():
        raise InputError(f"--export {args.export} is a file")


def _lock_mode(args: argparse.Namespace) -> LockMode:
    """Return what the run may do with the lock. A trial of `--pin` must not change it."""
    if args.locked:
        return "refuse"
    return "trial" if args.pin else "fill"


def _export(
    outcome: BuildOutcome, folder: Path, progress: ProgressReporter, *, bases_only: bool
) -> None:
    """Write the run's images and records into a folder that `publish --from` reads."""
    folder.mkdir(parents=True, exist_ok=True)
    exporter = export.Exporter(folder, outcome.resolver.remote, progress.step)
    collect = gather.of_bases if bases_only else gather.of_cells
    for item in collect(outcome.resolver, outcome.exportable):
        exporter.write(item)
        progress.done(item.name, "exported")


def _show_cells(context: CommandContext, outcome: BuildOutcome) -> None:
    text = report.summary(outcome.cells, context.stream)
    context.show(text, as_json(outcome.cells) | _registry_json(outcome))


def _show_bases(context: CommandContext, outcome: BuildOutcome) -> None:
    reasons = [plain(f"{base.id}: {base.reason}") for base in outcome.bases if base.reason]
    rows = [(base.id, base.status, ", ".join(base.tags) or "-") for base in outcome.bases]
    text = "\n".join([*reasons, table([("base", "status", "image"), *rows], context.stream)])
    context.show(text, _bases_json(outcome.bases) | _registry_json(outcome))


def _bases_json(bases: Sequence[BaseResult]) -> dict[str, Any]:
    """Return the JSON of `--bases-only`."""
    entries = [asdict(base) for base in bases]
    for entry in entries:
        del entry["exit_status"]
    return {"bases": entries}


def _registry_json(outcome: BuildOutcome) -> dict[str, Any]:
    """Return the JSON that says which repository was consulted, and how it answered."""
    if not outcome.registry_state:
        return {}
    repository = outcome.resolver.repository
    return {"registry": {"repository": repository, "state": outcome.registry_state}}


def _say_lock_changes(context: CommandContext, outcome: BuildOutcome) -> None:
    resolver = outcome.resolver
    if resolver.written:
        entries = ", ".join(map(str, resolver.written))
        context.say(f"added to {resolver.project.lock_path}: {entries}")
