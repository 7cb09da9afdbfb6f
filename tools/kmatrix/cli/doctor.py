"""`kmatrix doctor`: check that this host has what a build needs."""

import argparse
from dataclasses import asdict

from kmatrix.build.doctor import examine
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import table

DESCRIPTION = """
Check that this host has what a build needs, and say how to get whatever is missing. If there is a
matrix, it is checked too.
"""
EPILOG = """
The exit status is 3 if something that every build needs is missing.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: `doctor` takes only the global options."""


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Print a row for each thing that a build needs."""
    items = list(examine(context.store, context.matrix if context.has_matrix else None))
    rows = []
    for item in items:
        hint = f" ({item.hint})" if item.hint else ""
        rows.append((item.name, item.status, item.detail + hint))
    context.show(table(rows, context.stream), {"checks": list(map(asdict, items))})
    return 3 if any(item.status == "missing" for item in items) else 0
