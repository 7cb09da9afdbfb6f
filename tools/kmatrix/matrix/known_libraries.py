"""Every recipe that is at hand, with no matrix."""

import json
from pathlib import Path

from kmatrix.matrix.library import PortableRecipe
from kmatrix.resources import DOCKER, hash_files

# The one-file probe has no YAML parser, so its recipes were read when it was written.
READ_AHEAD = "recipes.json"


def known(beside: Path) -> list[PortableRecipe]:
    if (ahead := DOCKER / READ_AHEAD).exists():
        specs = json.loads(ahead.read_text())
        folders = {name: DOCKER / "libraries" / name for name in specs}
        return [
            PortableRecipe(n, folder, hash_files(folder), specs[n]) for n, folder in folders.items()
        ]
    from kmatrix.matrix.recipe import Recipe, recipe_folders

    return [Recipe.read(folder).library for _, folder in sorted(recipe_folders(beside).items())]
