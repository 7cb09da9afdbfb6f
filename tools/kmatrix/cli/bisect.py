import argparse
import atexit
import gc
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError

if TYPE_CHECKING:
    from kmatrix.bisect.run import BisectResult
    from kmatrix.host.log import ProgressReporter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "After an interruption, the same command goes on where it stopped."
    add = parser.add_argument
    add(
        "library",
        metavar="LIBRARY",
        help="a library of the matrix, LIBRARY/PIN, git+URL or a clone",
    )
    add("--good", metavar="REF", required=True, help="a tag, branch or commit without the failure")
    add("--bad", metavar="REF", required=True, help="a later one with it")
    by = parser.add_mutually_exclusive_group(required=True).add_argument
    by("--engine", metavar="SOURCE", help="test by the contract with this engine; builds nothing")
    by("--cell", metavar="CELL", help="test by building this cell")
    add(
        "--failure", metavar="GLOB", default="*", help="track only this symbol, kind, check or case"
    )
    add("--engine-package", metavar="NAME", help="the engine's import name, if it is unclear")
    add("--library-package", metavar="NAME", help="the library's import name, if it is unclear")
    options.add_emulate(parser)


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.bisect import text
    from kmatrix.bisect.run import NothingToFind
    from kmatrix.console.progress import watching
    from kmatrix.console.text import counted, plain

    try:
        with watching() as progress:
            found = (_by_engine if args.cell is None else _by_cell)(args, context, progress)
    except NothingToFind as error:
        context.complain(error)
        said = {"message": error.message, "hint": error.hint}
        context.show("", {"first_bad": None, "candidates": [], "steps": 2, "error": said})
        return error.exit_status
    resumed = f", after {found.resumed} of an earlier run" if found.resumed else ""
    span = counted(len(found.trail.points) - 1, "commit")
    cost = f"{counted(found.steps, 'step')}{resumed}, over {span}"
    lines = [*text.lines(found), f"newest good commit: {found.trail.titles([found.good])[0]}", cost]
    context.show(plain("\n".join(lines)), found.to_json())
    return 0


def _by_engine(
    args: argparse.Namespace, context: CommandContext, watcher: "ProgressReporter"
) -> "BisectResult":
    from kmatrix.bisect import ends
    from kmatrix.bisect.engine import EngineTest, EngineUnderTest
    from kmatrix.bisect.run import bisect
    from kmatrix.contract import Folder
    from kmatrix.project.named_sources import open_named
    from kmatrix.sources import Fetcher

    atexit.register(gc.freeze)  # or the exit would spend its time on freeing syntax trees
    store, packages_only = context.store, context.packages_only
    source, module = ends.of_name(context.matrix, args.library)
    trail = ends.commits(Fetcher(store, packages_only), source, args.good, args.bad)
    tree = open_named(args.engine, store, matrix=context.matrix, packages_only=packages_only)
    subject = EngineUnderTest(
        Folder(tree.path, tree.key),
        lambda found: any(fnmatchcase(name, args.failure) for name in (found.symbol, found.kind)),
        args.library_package or module,
        args.engine_package,
    )
    with store.scratch() as scratch:
        return bisect(trail, EngineTest(trail, subject, scratch), watcher)


def _by_cell(
    args: argparse.Namespace, context: CommandContext, watcher: "ProgressReporter"
) -> "BisectResult":
    from kmatrix.bisect import ends
    from kmatrix.bisect.cell import CellTest
    from kmatrix.bisect.run import bisect
    from kmatrix.bisect.trials import Trials
    from kmatrix.matrix.selection import Selection

    project = context.project()
    cell, *more = Selection([args.cell]).apply(project.matrix)
    if more:
        hint = f"choose from: {', '.join(each.id for each in (cell, *more))}"
        raise InputError(f"--cell {args.cell} matches several cells", hint=hint)
    library = ends.library_in(cell, args.library)
    source = ends.of_pin(project.matrix, library)
    trail = ends.commits(project.fetcher, source, args.good, args.bad)
    trials = Trials(project, watcher, [cell], emulate=args.emulate)
    return bisect(trail, CellTest(trail, trials, library, cell, args.failure), watcher)
