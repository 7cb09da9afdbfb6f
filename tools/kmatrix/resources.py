"""Locate the files that ship with the package, in an installed wheel or in a checkout."""

from pathlib import Path

from kmatrix.store import file_digest

PACKAGE = Path(__file__).resolve().parent
_INSTALLED = (PACKAGE / "_docker").is_dir()

# The folder with the Dockerfile, its steps, the probe and the recipes.
DOCKER = PACKAGE / "_docker" if _INSTALLED else PACKAGE.parents[1] / "docker"
# The folder with the matrix.yaml and matrix.lock that `kmatrix init` copies.
STARTER = PACKAGE / "_starter" if _INSTALLED else PACKAGE.parents[1]


def list_files(folder: Path) -> dict[str, Path]:
    """Return the files below a folder by relative name, without hidden files and `__pycache__`."""
    if not folder.is_dir():
        return {}
    found = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        name = path.name
        if name == "__pycache__" or name.startswith("."):
            continue
        if path.is_file():
            found[name] = path
        elif not path.is_symlink():  # a link to a folder could form a loop
            found |= {f"{name}/{inner}": file for inner, file in list_files(path).items()}
    return found


def hash_files(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file that `list_files` finds."""
    return {name: file_digest(path) for name, path in list_files(folder).items()}
