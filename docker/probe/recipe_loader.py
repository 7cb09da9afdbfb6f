"""Import a recipe's files from their source and with their asserts, whatever Python's flags say."""

import importlib
import sys
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any

from probe.job import RECIPE


def recipe_module(name: str) -> Any:
    """Import a file of the recipe's checks/ as part of a package, so it can import its siblings."""
    if _finder_for not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder_for)
    return importlib.import_module(f"recipe.checks.{name}")


class _AssertKeepingLoader(machinery.SourceFileLoader):
    """A loader that never optimizes, and reads no cached bytecode, which might be optimized."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True, optimize=0)


def _finder_for(folder: str) -> machinery.FileFinder:
    if not Path(folder).is_relative_to(RECIPE):
        raise ImportError("not a folder of the recipe")  # Python then tries its own hooks
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_AssertKeepingLoader, machinery.SOURCE_SUFFIXES),
    )
