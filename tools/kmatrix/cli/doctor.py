import argparse
from dataclasses import asdict

from kmatrix.cli.context import CommandContext
from kmatrix.console.text import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 3 if something that every build needs is missing."


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.build.doctor import examine

    items = list(examine(context.store, context.matrix if context.has_matrix else None))
    rows = [(i.name, i.status, i.detail + (f" ({i.hint})" if i.hint else "")) for i in items]
    context.show(table(rows, context.stream), {"checks": list(map(asdict, items))})
    return 3 if any(item.status == "missing" for item in items) else 0
