"""`list --format bake`."""

import json
from collections.abc import Sequence

from kmatrix.build.bake import bake
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import watching
from kmatrix.matrix.cells import Cell
from kmatrix.project.project import Project


def show(context: CommandContext, project: Project, cells: Sequence[Cell]) -> int:
    with watching() as progress:
        made = bake(project, cells, progress)
    for name, reason in made.left_out.items():
        context.say(f"{name} is left out: {reason}")
    print(json.dumps(made.document, indent=1))
    return 0
