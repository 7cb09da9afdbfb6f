"""Tell quickly which of some modules an engine imports, by searching its text."""

import re
from collections.abc import Collection
from pathlib import Path

from kmatrix.contract.layout import find_package
from kmatrix.errors import InputError


def imported_modules(root: Path, package: str | None, modules: Collection[str]) -> set[str]:
    """Return those of `modules` that start an import statement of the engine in `root`."""
    try:
        engine = find_package(root, package, role="engine")
    except InputError:  # the check itself reports this, if it cannot tell either
        return set()
    # The longest come first, so that flash_attn.cute is not taken for flash_attn.
    names = "|".join(map(re.escape, sorted(modules, key=len, reverse=True)))
    # A newline is searched for far faster than `^`.
    pattern = re.compile(rf"\n[ \t]*(?:from|import) +({names})\b".encode())
    found = {name.decode() for _, text in engine.texts() for name in pattern.findall(b"\n" + text)}
    return found.intersection(modules) - {engine.name}
