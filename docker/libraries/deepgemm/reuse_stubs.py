"""Run DeepGEMM's setup.py with this program's arguments, and reuse the type stubs that it writes.

It derives them from the C++ sources, which is half of a build whose objects are in ccache.
They are kept under a key of those sources and of the script, unless the script read anything else.
"""

import contextlib
import hashlib
import importlib
import os
import runpy
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SCRIPT, _FUNCTION = "scripts.generate_pyi", "generate_pyi_file"
_INPUTS = ("csrc", "scripts")
_KEPT = 20  # entries

_touched: set[Path] = set()  # the tree's files and folders that were opened, outside the inputs


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.scandir", "os.listdir") and isinstance(arguments[0], str | Path):
        path = Path(os.path.relpath(Path(arguments[0])))
        if path.parts and path.parts[0] not in ("..", *_INPUTS):
            _touched.add(path)


def _key(call: str) -> str:
    files = sorted(path for name in _INPUTS for path in Path(name).rglob("*") if path.is_file())
    contents = [(path, path.read_bytes()) for path in files if path.suffix != ".pyc"]
    return hashlib.sha256(repr((os.environ["KMATRIX_INPUTS"], call, contents)).encode()).hexdigest()


def _restore(entry: Path) -> bool:
    """Write the stubs of an entry, and return whether it was there and whole."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(entry) as stubs:
        if stubs.namelist() and stubs.testzip() is None:
            stubs.extractall()
            entry.touch()
            return True
    return False


def _keep(entry: Path, files: set[Path]) -> None:
    entry.parent.mkdir(exist_ok=True)
    draft = entry.with_name(os.urandom(8).hex())  # other builds use this cache meanwhile
    with zipfile.ZipFile(draft, "w", strict_timestamps=False) as stubs:
        for file in files:
            stubs.write(file)
    draft.replace(entry)
    for old in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
        old.unlink(missing_ok=True)


def _reusing(generate: Callable[..., None]) -> Callable[..., None]:
    def generate_or_reuse(*args: Any, **kwargs: Any) -> None:
        entry = Path(os.environ["KMATRIX_BUILD_CACHE"], "stubs", _key(repr((args, kwargs))))
        if _restore(entry):
            print("reusing the type stubs, whose inputs are unchanged")
            return
        earlier = set(Path().rglob("*.pyi"))
        _touched.clear()
        generate(*args, **kwargs)
        touched = set(_touched)
        if touched and touched <= set(Path().rglob("*.pyi")) - earlier:  # it only wrote new stubs
            with contextlib.suppress(OSError):
                _keep(entry, touched)

    return generate_or_reuse


def main() -> None:
    sys.path[0], sys.argv[0] = str(Path.cwd()), "setup.py"
    # Older commits have no stubs. Under bake the base is not known, so there is no key.
    if os.environ.get("KMATRIX_INPUTS") and Path("scripts/generate_pyi.py").exists():
        sys.addaudithook(_notice)
        script = importlib.import_module(_SCRIPT)
        if hasattr(script, _FUNCTION) and not _touched:
            setattr(script, _FUNCTION, _reusing(getattr(script, _FUNCTION)))
    runpy.run_path("setup.py", run_name="__main__")


if __name__ == "__main__":
    main()
