"""Choose the newest of some tags or version numbers. This module is pure."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from packaging.version import InvalidVersion, Version


def is_glob(text: str) -> bool:
    """Return whether a text has a wildcard."""
    return any(sign in text for sign in "*?[")


def is_newer(name: str, than: str) -> bool:
    """Return whether one name is newer than another. Two spellings of one version are equal."""
    return _sort_key(name) > _sort_key(than)


def newest(names: Iterable[str], glob: str = "", current: str = "") -> str | None:
    """Return the newest name that matches `glob`, or None if there is none.

    With no glob, choose among the versions that have the same prefix as `current`. A pre-release
    counts only if `current` is one, or if there is nothing else.
    """
    if glob:
        choices = [name for name in names if fnmatchcase(name, glob)]
    else:
        choices = _versions_like(current, names)
    if not _is_prerelease(current):
        choices = [name for name in choices if not _is_prerelease(name)] or choices
    return max(choices, key=lambda name: (_sort_key(name), name), default=None)


def _versions_like(current: str, names: Iterable[str]) -> list[str]:
    """Return the versions with the prefix of `current`; failing that with `v`, none, or any."""
    versions = [name for name in names if _version(name)]
    prefixes = [_prefix(current), "v", ""] if _version(current) else ["v", ""]
    for prefix in prefixes:
        alike = [name for name in versions if _prefix(name) == prefix]
        if alike:
            return alike
    return versions


def _sort_key(name: str) -> tuple[int, Any]:
    """Return a key that sorts versions as pip does, after all other names by their numbers."""
    version = _version(name)
    if version:
        return 1, version
    return 0, [int(digits) for digits in re.findall(r"\d+", name)]


def _prefix(name: str) -> str:
    """Return what stands before a name's first digit, such as `v` or `release-`."""
    return re.split(r"\d", name, maxsplit=1)[0]


def _version(name: str) -> Version | None:
    """Return the version after a name's prefix, or None if that is not a version."""
    try:
        return Version(name.removeprefix(_prefix(name)))
    except InvalidVersion:
        return None


def _is_prerelease(name: str) -> bool:
    version = _version(name)
    return version is not None and version.is_prerelease
