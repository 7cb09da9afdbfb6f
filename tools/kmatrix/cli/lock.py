import argparse

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cells(parser, "every cell")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if an entry is missing or a tag moved",
    )
    mode.add_argument("--update", action="store_true", help="resolve existing entries again")
    options.add_emulate(parser)


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.build import locking
    from kmatrix.build.resolver import Resolver
    from kmatrix.console.progress import watching
    from kmatrix.console.text import plain
    from kmatrix.matrix.selection import Selection

    project = context.project()
    cells = Selection(args.cells, args.platform, everything=True).apply(project.matrix)
    with watching() as progress:
        resolver = Resolver(
            project, progress, "update" if args.update else "fill", emulate=args.emulate
        )
        report = (locking.check if args.check else locking.fill)(resolver, cells)
    found = {
        "locked": report.changed,
        "missing": report.missing,
        "moved": report.moved,
        "skipped": report.skipped,
    }
    lines = [f"{label}: {text}" for label, texts in found.items() for text in texts]
    if not lines and not report.errors:
        lines = [f"{project.lock_path} is up to date"]
    context.show(plain("\n".join(lines)), found | {"errors": list(map(str, report.errors))})
    for error in report.errors:
        context.complain(error)
    if report.errors:
        return report.errors[0].exit_status
    return 3 if report.stuck else int(args.check and bool(report.missing or report.moved))
