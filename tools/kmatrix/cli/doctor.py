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
    diagnoses = list(examine(context.store, context.matrix if context.has_matrix else None))
    rows = []
    for diagnosis in diagnoses:
        hint = f" ({diagnosis.hint})" if diagnosis.hint else ""
        rows.append((diagnosis.name, diagnosis.status, diagnosis.detail + hint))
    context.show(table(rows, context.stream), {"checks": list(map(asdict, diagnoses))})
    return 3 if any(diagnosis.status == "missing" for diagnosis in diagnoses) else 0
