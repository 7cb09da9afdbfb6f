"""A containerized build matrix for GPU kernel libraries.

The command line is the interface, and `check` is the one public function. Every submodule is
private and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kmatrix.api import check

__all__ = ["check"]


def __getattr__(name: str) -> object:
    """Load `check` and its errors on first use, so that importing the package costs nothing."""
    if name == "check":
        from kmatrix.api import check

        return check
    if name == "errors":
        return importlib.import_module("kmatrix.errors")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
