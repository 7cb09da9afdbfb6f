"""What a check found, and the status derived from it. Nothing here touches a file."""

from kmatrix.records.devices import ON_DEVICE, on_devices
from kmatrix.records.record import CHECKS, NEEDS, Case, Outcome, Record
from kmatrix.records.status import (
    CellResult,
    CheckResult,
    ExcuseRule,
    Status,
    Verdict,
    derive,
    exit_status,
)

__all__ = [
    "CHECKS",
    "NEEDS",
    "ON_DEVICE",
    "Case",
    "CellResult",
    "CheckResult",
    "ExcuseRule",
    "Outcome",
    "Record",
    "Status",
    "Verdict",
    "derive",
    "exit_status",
    "on_devices",
]
