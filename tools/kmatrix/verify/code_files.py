"""Choose the files whose content goes into a check's cache key.

A key that misses a file keeps a stale pass. So a file is left out only if it is known to belong
to other checks, and tests/verify/test_code_files.py follows the imports to prove that.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from kmatrix.matrix.library import cases_file
from kmatrix.records import CHECKS, Check
from kmatrix.resources import DOCKER, hash_files
from kmatrix.store import digest, file_digest

_PROBE = DOCKER / "probe"
_PACKAGE = Path(__file__).parents[1]
_RUN_BY_NO_CHECK = ("checks/discovery.py",)
_RECIPE_GPU_FOLDER = "checks/gpu/"


@cache
def code_digest(check: Check) -> str:
    """Return one hash of all of kmatrix's own code that decides a check's result."""
    return digest([probe_files(check, _hash_folder(_PROBE)), host_files(check)])


def probe_files(check: Check, hashes: Mapping[str, str]) -> dict[str, str]:
    """Return those of the probe's files that a check runs, or that produce the data it reads."""
    own = [entry for each in _with_sources(check) for entry in each.probe_files]
    listed = [entry for each in CHECKS.values() for entry in each.probe_files]
    listed += _RUN_BY_NO_CHECK
    return {
        name: sha for name, sha in hashes.items() if _is_in(name, own) or not _is_in(name, listed)
    }


def host_files(check: Check) -> dict[str, str]:
    """Return the hashes of this package's files that work out a check's cases or its data."""
    hashes: dict[str, str] = {}
    for entry in (entry for each in _with_sources(check) for entry in each.host_files):
        if entry.endswith("/"):
            hashes |= {entry + name: sha for name, sha in _hash_folder(_PACKAGE / entry).items()}
        else:
            hashes[entry] = file_digest(_PACKAGE / entry)
    return hashes


def recipe_files(check: Check, hashes: Mapping[str, str]) -> dict[str, str]:
    """Return a recipe's files without the other checks' cases.

    A recipe's helpers all count, since nothing says which check uses them. The exception is its
    folder for code that runs on a device.
    """
    others = [cases_file(name) for name in CHECKS if name != check.name]
    if not check.is_per_device:
        others.append(_RECIPE_GPU_FOLDER)
    return {name: sha for name, sha in hashes.items() if not _is_in(name, others)}


def _with_sources(check: Check) -> list[Check]:
    """Return a check and those whose data it reads, since a change in them changes its result."""
    return [check, *(CHECKS[name] for name in check.reads)]


def _is_in(name: str, entries: Iterable[str]) -> bool:
    """Return whether a file is one of the entries, or is in a folder among them."""
    return any(name.startswith(each) if each.endswith("/") else name == each for each in entries)


_hash_folder = cache(hash_files)
