"""`kmatrix list --format bake`: print a file for `docker buildx bake`."""

import json
from collections.abc import Sequence

from kmatrix.build.bake import bake
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.matrix.cells import Cell
from kmatrix.project.project import Project


def show(context: CommandContext, project: Project, cells: Sequence[Cell]) -> int:
    """Write the cells' build contexts, and print the bake file that names them."""
    with live_progress() as progress:
        bake_file = bake(project, cells, progress)
    for name, reason in bake_file.left_out.items():
        context.say(f"{name} is left out: {reason}")
    print(json.dumps(bake_file.document, indent=1))
    return 0
