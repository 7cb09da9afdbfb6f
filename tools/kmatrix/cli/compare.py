"""`kmatrix compare`: show what changes between two cells, images or saved results."""

import argparse
from pathlib import Path

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.compare.operands import Operands
from kmatrix.console.progress import live_progress
from kmatrix.errors import InputError
from kmatrix.records.comparison import Comparison
from kmatrix.report import comparison as report
from kmatrix.store import write_atomic
from kmatrix.verify.discovery import DiscoveryOptions

DESCRIPTION = """
Show what changes from A to B: check results, installed packages, the API that engines use,
numerical errors, compilations and kernel speed. On a GPU, the two sides take turns at each kernel,
and a change in speed counts only if it is above the noise.
"""
EPILOG = """
The exit status is 1 if B has a regression: it has a failure that A lacks, no longer passes
something that A passes, or is slower. It is 3 if a side was skipped or is not built.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `compare`."""
    parser.add_argument(
        "old",
        metavar="A",
        help="the old side: a cell, an image as `NAME:TAG`, a Python or its virtual environment, "
        "or a file saved from `kmatrix verify --json`",
    )
    parser.add_argument(
        "new", metavar="B", help="the new side, which may be of any of the same kinds"
    )
    options.add_library(parser)
    parser.add_argument(
        "--markdown",
        type=Path,
        metavar="FILE",
        help="also write the comparison to this file, as Markdown",
    )
    parser.add_argument(
        "--require-gpu", action="store_true", help="exit 3 unless both sides were timed on a GPU"
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Compare the two sides, and print the comparison."""
    if args.markdown and args.markdown.is_dir():
        raise InputError(f"--markdown {args.markdown} is a folder")
    comparison = _compare(args, context)
    context.show(report.terminal(comparison, context.stream), comparison.to_json())
    if args.markdown:
        write_atomic(args.markdown, report.markdown(comparison))
    return _exit_status(comparison, require_gpu=args.require_gpu)


def _exit_status(comparison: Comparison, *, require_gpu: bool) -> int:
    """Return 1 for a regression, and 3 if one could have gone unseen."""
    if comparison.regressions:
        return 1
    untimed = require_gpu and all(kernel.call == "unknown" for kernel in comparison.speed)
    sides = (comparison.old, comparison.new)
    unchecked = any(side["status"] in ("skipped", "unbuilt") for side in sides)
    return 3 if untimed or unchecked else 0


def _compare(args: argparse.Namespace, context: CommandContext) -> Comparison:
    """Verify both sides and compare them."""
    if not (args.old and args.new):
        raise InputError("a side's name is empty")
    wanted = DiscoveryOptions(args.library, only=options.shapes(args.kernel))
    project = context.optional_project()
    with live_progress() as progress:
        operands = Operands(
            project=project,
            folder=context.matrix.parent.resolve(),
            store=context.store,
            packages_only=context.packages_only,
            wanted=wanted,
            progress=progress,
        )
        return operands.compare(args.old, args.new)
