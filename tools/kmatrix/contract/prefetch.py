"""A second process that reads the library while this one reads the engine.

It guesses from the engine's import lines what will be asked, and hands back entries for the
cache, each keyed by a file's contents. So it changes how long a check takes and nothing else,
and if it fails the check does the work itself. It is a fresh interpreter that runs only this
module: a fork is not safe among threads, and `multiprocessing` would run the caller's script.
"""

import gc
import json
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmatrix.contract.broken import OwnFaults
from kmatrix.contract.cache import Memo
from kmatrix.contract.judge import Judge
from kmatrix.contract.layout import Package
from kmatrix.contract.library.surface import Surface
from kmatrix.contract.uses import Shape, Use

# With fewer files on either side, a process takes longer to start than it saves.
_LARGE = 200
_PATIENCE = 10
_START = f"import sys; sys.path[:0] = sys.argv[1:]; from {__name__} import serve; serve()"


@contextmanager
def reading_ahead(engine: Package, library: Package, memo: Memo) -> Iterator[None]:
    """By the end of the block, `memo` has what the other process found."""
    child = _started(engine, library) if _is_worthwhile(engine, library, memo) else None
    if child is None:
        yield
        return
    with child:
        try:
            yield
            with suppress(subprocess.TimeoutExpired, ValueError):
                memo.adopt(json.loads(child.communicate(timeout=_PATIENCE)[0]))
        finally:
            child.kill()


def _is_worthwhile(engine: Package, library: Package, memo: Memo) -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    is_large = min(len(engine.sources), len(library.sources)) >= _LARGE
    return is_large and library.on_disk and memo.is_empty and (cores or 1) > 1


def _started(engine: Package, library: Package) -> subprocess.Popen[bytes] | None:
    if not Path(sys.executable or "").name.startswith("python"):
        return None  # embedded or frozen, where the executable is the caller's program
    job = json.dumps([[p.name, str(p.parent), str(p.root)] for p in (engine, library)])
    folders = [Path(__file__).parents[2], *(Path(entry) for entry in sys.path if entry)]
    # Never a folder that holds one of the two trees, whose code must not run.
    trees = (engine.parent, engine.root, library.parent, library.root)
    path = [str(folder) for folder in folders if folder.resolve() not in trees]
    try:
        return subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", _START, *path],
            env=os.environ | {"PYTHONPATH": "", "KMATRIX_READ_AHEAD": job},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError:
        return None


def serve() -> None:
    """The other process, from start to end."""
    gc.disable()
    warnings.simplefilter("ignore")
    job = json.loads(os.environ["KMATRIX_READ_AHEAD"])
    engine, library = (Package(name, Path(parent), Path(root)) for name, parent, root in job)
    memo = Memo(None)
    judge, uses = Judge(Surface(library, memo)), list(_guessed_uses(engine, library.name))
    judge.judge(uses)
    list(OwnFaults(judge, branches_count=False).find(uses))
    sys.stdout.write(memo.dumps())
    sys.stdout.flush()
    os._exit(0)  # freeing what was parsed would only keep the check waiting


def _guessed_uses(engine: Package, library: str) -> Iterator[Use]:
    """As if the engine called whatever it imports."""
    statement = re.compile(rb"from (%s\b[\w.]*) import (\([^)]*|.*)" % library.encode())
    paths = {
        f"{module.decode()}:{name.decode()}"
        for file in engine.sources.values()
        for module, names in statement.findall(engine.read(file))
        for name in re.findall(rb"(?:^|[(,])\s*(\w+)", re.sub(rb"#.*", b"", names))
    }
    for path in sorted(paths):
        yield Use("import", path, "", 0, True, True, {})
        yield Use("call", path, "", 0, True, True, {}, shape=Shape((), (), True, True))
