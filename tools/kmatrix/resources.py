"""The files that ship with the package, wherever it is installed."""

from pathlib import Path

from kmatrix.store import file_digest

_PACKAGE = Path(__file__).resolve().parent
_INSTALLED = (_PACKAGE / "_docker").is_dir()

DOCKER = _PACKAGE / "_docker" if _INSTALLED else _PACKAGE.parents[1] / "docker"
STARTER = _PACKAGE / "_starter" if _INSTALLED else _PACKAGE.parents[1]


def list_files(folder: Path) -> dict[str, Path]:
    """A folder's files by relative name, less what Python and editors leave behind."""
    found = {}
    for name, path in sorted((p.name, p) for p in folder.iterdir()) if folder.is_dir() else ():
        if name == "__pycache__" or name.startswith("."):
            continue
        if path.is_file():
            found[name] = path
        elif not path.is_symlink():
            found |= {f"{name}/{inner}": file for inner, file in list_files(path).items()}
    return found


def hash_files(folder: Path) -> dict[str, str]:
    return {name: file_digest(path) for name, path in list_files(folder).items()}
