"""Which of many tags or versions is the newest. Pure."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from packaging.version import InvalidVersion, Version


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def prefix_of(name: str) -> str:
    """What stands before its first digit, such as `v` or `release-`."""
    return re.split(r"\d", name, maxsplit=1)[0]


def _version(name: str) -> Version | None:
    try:
        return Version(name.removeprefix(prefix_of(name)))
    except InvalidVersion:
        return None


def order(name: str) -> tuple[Any, ...]:
    """Versions as pip orders them. Other names come before those, by their numbers."""
    numbers = [int(digits) for digits in re.findall(r"\d+", name)]
    return (1, version, name) if (version := _version(name)) else (0, numbers, name)


def is_newer(name: str, than: str) -> bool:
    return order(name)[:2] > order(than)[:2]


def newest(names: Iterable[str], glob: str = "", current: str = "") -> str | None:
    """Of those that match; with no glob, of the versions that are named as `current` is.

    A pre-release counts only if `current` is one, or if there is nothing else.
    """
    if glob:
        pool = [name for name in names if fnmatchcase(name, glob)]
    else:
        versions = [name for name in names if _version(name)]
        prefixes = [prefix_of(current)] if _version(current) else []
        families = ([n for n in versions if prefix_of(n) == p] for p in (*prefixes, "v", ""))
        pool = next(filter(None, families), versions)
    finals = [name for name in pool if not _is_early(name)]
    return max(pool if _is_early(current) else finals or pool, key=order, default=None)


def _is_early(name: str) -> bool:
    return bool((version := _version(name)) and version.is_prerelease)
