"""Two trees in, findings out. The code of neither is ever run. Start at `compare`."""

from kmatrix.contract.accept import read_acceptances
from kmatrix.contract.drift import is_silent
from kmatrix.contract.entry import Folder, compare, used_symbols
from kmatrix.contract.model import Acceptance, Finding, Loaded, Result

__all__ = [
    "Acceptance",
    "Finding",
    "Folder",
    "Loaded",
    "Result",
    "compare",
    "is_silent",
    "read_acceptances",
    "used_symbols",
]
