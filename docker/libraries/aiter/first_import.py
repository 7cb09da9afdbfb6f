"""Import AITER, lending it the modules that an earlier build compiled from the same inputs.

A module's inputs are the image below it, every file of the wheel that is not Python, the Python
that builds modules (`aiter/jit`, `aiter_meta`), and any other Python that names this module.
"""

import contextlib
import csv
import gc
import hashlib
import importlib.util
import os
import runpy
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

KEPT = 20  # sets of inputs
_AHEAD = ("torch", "torch._dynamo", "pandas")  # most of the time that importing AITER takes


def _hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def inputs(site: Path) -> tuple[str, Callable[[str], str]]:
    """The key of what all modules share, and a function for the key of each one's own."""
    records = (path.read_text("utf-8") for path in site.glob("*.dist-info/RECORD"))
    rows = csv.reader(
        next(each for each in records if "\naiter/__init__.py," in f"\n{each}").splitlines()
    )
    sources = (row for row in rows if not row[0].endswith(".pyc") and ".dist-info/" not in row[0])
    hashes = {name: hashed for name, hashed, _ in sources if hashed}
    python = sorted(
        name
        for name in hashes
        if name.startswith("aiter/") and name.endswith(".py") and not name.startswith("aiter/jit/")
    )
    shared = sorted((name, hashes[name]) for name in hashes.keys() - python)

    def own(module: str) -> str:
        word = module.partition(".")[0].encode()
        return _hashed([(n, hashes[n]) for n in python if word in (site / n).read_bytes()])

    return _hashed(os.environ["KMATRIX_INPUTS"], os.environ["GPU_ARCHS"], shared), own


def loaded_by_import() -> str | None:
    """The memory map of a process that has imported it; None if that failed."""
    with tempfile.NamedTemporaryFile("r") as maps:
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                importlib.import_module("aiter")
                shutil.copyfile("/proc/self/maps", maps.name)
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(0)
        os.waitpid(child, 0)
        return maps.read() or None


def import_for(archs: str, jit: Path) -> bool:
    os.environ["GPU_ARCHS"] = archs
    if not os.environ.get("KMATRIX_INPUTS"):
        return loaded_by_import() is not None
    shared, own = inputs(jit.parents[1])
    kept = Path(os.environ["KMATRIX_BUILD_CACHE"], "aiter-jit", shared)
    shipped, lent = set(jit.glob("*.so")), []
    for module in kept.glob("*/*.so"):
        if module.parent.name == own(module.name) and jit / module.name not in shipped:
            print(f"reusing {module.name}, whose inputs are unchanged")
            lent.append(Path(shutil.copy(module, jit)))
    maps = loaded_by_import()
    for module in lent:
        if f"/{module.name}\n" not in (maps or ""):  # a clean build would not have it
            module.unlink(missing_ok=True)
    if maps is None and (not lent or loaded_by_import() is None):
        return False
    for module in set(jit.glob("*.so")) - shipped:
        (folder := kept / own(module.name)).mkdir(parents=True, exist_ok=True)
        partial = folder / os.urandom(8).hex()  # other builds use this cache meanwhile
        Path(shutil.copy(module, partial)).replace(folder / module.name)
        kept.touch()
    for old in sorted(kept.parent.glob("*"), key=os.path.getmtime)[:-KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    return True


def main() -> bool:
    gc.disable()  # it would search torch's objects again and again
    for name in _AHEAD:
        with contextlib.suppress(Exception):  # AITER's own import will say it
            importlib.import_module(name)
    archs = os.environ["KMATRIX_ARCHS"].split()
    with contextlib.suppress(Exception):
        driver = runpy.run_path(str(Path(__file__).with_name("triton_driver.py")))
        driver["activate"](driver["Driver"](archs[0]))
    sys.stdin.read()  # it ends when the wheel is installed
    importlib.invalidate_caches()
    if not (spec := importlib.util.find_spec("aiter")) or not spec.origin:
        return False
    # For every arch, or AITER of 2026 compiles it again. Commits of mid-2025 take only one.
    jit = Path(spec.origin).with_name("jit")
    return any(import_for(each, jit) for each in dict.fromkeys([";".join(archs), archs[0]]))


if __name__ == "__main__":
    status = not main()
    sys.stdout.flush()
    os._exit(status)  # torch takes a second to shut down
