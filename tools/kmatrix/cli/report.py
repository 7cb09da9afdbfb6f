import argparse
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError

if TYPE_CHECKING:
    from kmatrix.report.grid.model import Grid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cells(parser, "every cell")
    parser.add_argument(
        "--format",
        choices=("terminal", "markdown", "junit", "json", "html"),
        default="terminal",
        help="default: terminal",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="a file instead of stdout; for html, the site's folder",
    )
    parser.add_argument(
        "--repository", help="report what is published there, such as ghcr.io/example/kernels"
    )
    parser.add_argument(
        "--from",
        dest="folders",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="report an export, a store, or a folder of them; repeat it to merge several",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.report import write
    from kmatrix.report.grid import document

    if args.format == "html" and not args.output:
        raise InputError("--format html writes a folder", hint="name it with --output")
    sheet = _sheet(args, context)
    shown = ""
    if args.format == "html":
        context.say(f"wrote {write.write_site(sheet, args.output)}: {sheet.summary}")
    elif args.output:
        text = _text(sheet, args, context)
        context.say(f"wrote {write.write_text(text, args.output)}: {sheet.summary}")
    elif not context.json or args.format in ("markdown", "junit"):
        shown = _text(sheet, args, context)
    if isinstance(context.stream, io.TextIOWrapper):  # a document is UTF-8 in any locale
        encoding = None if args.format == "terminal" else "utf-8"
        context.stream.reconfigure(encoding=encoding, errors="replace")
    context.show(shown, document.render(sheet) if context.json else None)
    return 0


def _sheet(args: argparse.Namespace, context: CommandContext) -> "Grid":
    from kmatrix.matrix.selection import Selection
    from kmatrix.project import summaries
    from kmatrix.project.project import OfflineResolver
    from kmatrix.report import collect
    from kmatrix.report.grid.model import Grid

    if not args.repository and not args.folders:
        here = context.project()
        cells = Selection(args.cells, args.platform, everything=True).apply(here.matrix)
        return Grid.of(summaries.local(OfflineResolver(here), cells))
    project = context.project() if context.has_matrix else None
    found = collect.gathered(project, args.repository, args.folders, context.say)
    return Grid.of(collect.chosen(found, args.cells, args.platform))


def _text(sheet: "Grid", args: argparse.Namespace, context: CommandContext) -> str:
    from kmatrix.report.grid import document, junit, markdown, terminal

    if args.format == "json":
        return json.dumps(document.render(sheet), indent=1)
    if args.format == "terminal":
        stream = io.StringIO() if args.output else context.stream
        return terminal.render(sheet, stream, verbose=bool(args.cells))
    return markdown.render(sheet) if args.format == "markdown" else junit.render(sheet)
