import argparse
import json
import os
from typing import TYPE_CHECKING

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError
from kmatrix.records.documents import as_json

if TYPE_CHECKING:
    from kmatrix.matrix.cells import Cell
    from kmatrix.project.project import Project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cells(parser, "every cell")
    parser.add_argument(
        "--format",
        choices=("text", "github", "bake"),
        default="text",
        help="github: a job matrix; bake: a file for `docker buildx bake`",
    )
    parser.add_argument(
        "--changed-since",
        metavar="REV",
        help="only cells whose inputs differ from a git revision's",
    )
    registry = parser.add_mutually_exclusive_group()
    registry.add_argument(
        "--unpublished",
        action="store_true",
        help="only cells that the repository lacks as they are",
    )
    registry.add_argument(
        "--published", action="store_true", help="only cells whose published image passed"
    )
    add = parser.add_argument_group("with --format github").add_argument
    add("--for", dest="per", choices=("cells", "bases", "gpus", "pins"), help="default: cells")
    add(
        "--runners",
        metavar="'KIND=LABEL ...'",
        help="your runners; see docs/how-to/github-actions.md",
    )
    add("--fitting", action="store_true", help="leave out the cells that no runner holds")


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.matrix.selection import Selection

    if args.format != "github" and (args.per or args.runners or args.fitting):
        raise InputError("--for, --runners and --fitting go with --format github")
    project = context.project()
    for mistake in project.mistakes():
        context.say(f"warning: {mistake}")
    cells = Selection(args.cells, args.platform, everything=True).apply(project.matrix)
    if args.changed_since is not None:
        from kmatrix.ci import changes

        cells = changes.since(project, cells, args.changed_since)
        if not cells:
            context.say(f"no selected cell has changed since {args.changed_since}")
    if args.unpublished or args.published:
        from kmatrix.ci import published

        left = (published.passing if args.published else published.lacking)(project, cells)
        if cells and not left:
            which = "has a published image that passed" if args.published else "is unpublished"
            context.say(f"no selected cell {which}")
        cells = left
    if args.format == "bake":
        from kmatrix.cli import bake

        return bake.show(context, project, cells)
    if args.format == "github":
        _show_jobs(args, context, project, cells)
    else:
        _show_statuses(args, context, project, cells)
    return 0


def _show_statuses(
    args: argparse.Namespace, context: CommandContext, project: "Project", chosen: "list[Cell]"
) -> None:
    from kmatrix.project import status
    from kmatrix.project.project import OfflineResolver
    from kmatrix.report import cells

    known = OfflineResolver(project)
    results = [status.current(known, cell) for cell in chosen]
    excluded = {} if args.cells else project.matrix.excluded
    if context.json:
        context.show("", as_json(results) | {"excluded": dict(excluded)})
    elif results:
        context.show(cells.listing(results, context.stream), None)
    for name, reason in excluded.items():
        context.say(f"{name} is excluded: {reason}")


def _show_jobs(
    args: argparse.Namespace, context: CommandContext, project: "Project", cells: "list[Cell]"
) -> None:
    """On one line, as a step's output must be."""
    from kmatrix.ci import matrices
    from kmatrix.ci.runners import Runners

    runners = Runners.parse(args.runners or "")
    if args.per == "pins":
        jobs = matrices.for_pins(cells, project.matrix.cells, runners)
    elif args.per == "gpus":
        jobs = matrices.for_gpus(cells, runners)
    else:
        unplaced = matrices.unplaced(cells, runners)
        prefix = "::warning::" if os.environ.get("GITHUB_ACTIONS") else "warning: "
        for name, reason in unplaced.items() if args.per != "bases" else ():
            fate = "is left out" if args.fitting else "will not fit"
            context.say(f"{prefix}{name} {fate}: {reason}")
        kept = [cell for cell in cells if not (args.fitting and cell.id in unplaced)]
        jobs = (matrices.for_bases if args.per == "bases" else matrices.for_cells)(kept, runners)
    print(json.dumps({"include": jobs}), flush=True)
