"""List the failures of a cell, and recognise the same failure in another version."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kmatrix.records import CHECK_ORDER, CellResult

BUILD = "build"  # stands for the check and the case when it is the build that fails
# Temporary paths, addresses, hashes and numbers differ between two runs of one failure.
_VARYING = re.compile(
    r"/tmp/\S+|0x[0-9a-f]+|\b[0-9a-f]{8,}\b|[-+]?(\d+(\.\d*)?(e[-+]?\d+)?|\b(nan|inf)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CellFailure:
    """A failed case of one of a cell's checks, or its failed build."""

    check: str
    case: str
    arch: str | None
    reason: str

    @property
    def site(self) -> tuple[str, str, str | None]:
        """Return what failed: the check, the case and the arch."""
        return self.check, self.case, self.arch

    @property
    def signature(self) -> frozenset[str]:
        """Return the reason's messages, with `#` for whatever differs between runs."""
        messages = re.split(r"\n| \| ", self.reason)
        return frozenset(_VARYING.sub("#", message).strip() for message in messages)

    def is_like(self, other: "CellFailure") -> bool:
        """Return whether the same case fails in the same way. One may have further messages."""
        if self.site != other.site:
            return False
        if self.check == "contract":  # its messages suggest similar names, which come and go
            return True
        return self.signature <= other.signature or other.signature <= self.signature

    def is_among(self, others: Sequence["CellFailure"]) -> bool:
        """Return whether one of `others` is like this failure."""
        return any(map(self.is_like, others))

    def __str__(self) -> str:
        if self.check == BUILD:
            return self.reason
        on_arch = f" on {self.arch}" if self.arch else ""
        return f"{self.check}: {self.case}{on_arch}: {self.reason}"


def has_image(result: CellResult) -> bool:
    """Return whether the cell was built, which shows in that some check ran."""
    return any(check.cases for check in result.verdict.checks)


def failures_of(result: CellResult, upto: str = CHECK_ORDER[-1]) -> list[CellFailure]:
    """Return a cell's failed build, or else its failed required cases up to the check `upto`."""
    verdict = result.verdict
    if verdict.status == "failed" and not has_image(result):
        return [CellFailure(check=BUILD, case=BUILD, arch=None, reason=verdict.reason)]
    return [
        CellFailure(check=check.name, case=case.name, arch=case.arch, reason=case.reason)
        for check in verdict.checks
        if CHECK_ORDER.index(check.name) <= CHECK_ORDER.index(upto)
        for case in check.cases
        if case.status == "failed" and case.required
    ]
