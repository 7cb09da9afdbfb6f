import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError

if TYPE_CHECKING:
    from kmatrix.records.comparison import Comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a cell, an image, a Python or its venv, or a file from `verify --json`"
    parser.add_argument("old", metavar="A", help=f"the old side: {kinds}")
    parser.add_argument("new", metavar="B", help="the new side")
    options.add_library(parser)
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the page here")
    parser.add_argument(
        "--require-gpu", action="store_true", help="exit 3 unless both were timed on a GPU"
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.report import comparison as report
    from kmatrix.store import write_atomic

    if args.markdown and args.markdown.is_dir():
        raise InputError(f"--markdown {args.markdown} is a folder")
    found = _compared(args, context)
    context.show(report.terminal(found, context.stream), found.to_json())
    if args.markdown:
        write_atomic(args.markdown, report.markdown(found))
    if found.regressions:
        return 1
    untimed = args.require_gpu and all(each.call == "unknown" for each in found.speed)
    unchecked = any(each["status"] in ("skipped", "unbuilt") for each in (found.old, found.new))
    return 3 if untimed or unchecked else 0


def _compared(args: argparse.Namespace, context: CommandContext) -> "Comparison":
    from kmatrix.compare.operands import Operands
    from kmatrix.console.progress import watching
    from kmatrix.verify.discovery import DiscoveryOptions

    if not (args.old and args.new):
        raise InputError("a side's name is empty")
    request = DiscoveryOptions(args.library, only=options.shapes(args.kernel))
    project = context.project() if context.has_matrix else None
    with watching() as progress:
        folder = context.matrix.parent.resolve()
        operands = Operands(project, folder, context.store, context.stage_runner, request, progress)
        return operands.compare(args.old, args.new)
