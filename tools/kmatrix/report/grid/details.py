"""What a report says of one cell, beyond its status."""

import shlex

from kmatrix.records import Record, Status
from kmatrix.records.summary import BUILD_LOG, CellSummary
from kmatrix.report.grid.engines import trials


def pull_command(card: CellSummary) -> str | None:
    """Only for an image that is published and has not failed since."""
    offered = card.reference and card.verdict.verified
    return shlex.join(["docker", "pull", str(card.reference)]) if offered else None


def build_command(card: CellSummary) -> str:
    return shlex.join(["kmatrix", "build", card.cell])


def differing_archs(card: CellSummary) -> dict[str, Status]:
    """Each arch's status, if they are not all the cell's."""
    archs = dict(card.verdict.archs)
    return archs if len(set(archs.values())) > 1 else {}


def failed_steps(card: CellSummary) -> list[str]:
    if card.setback:
        return [BUILD_LOG] * (card.status == "failed")
    return [check.name for check in card.verdict.checks if check.status == "failed"]


def logs(card: CellSummary) -> dict[str, str]:
    """Of what fails now. A card may still hold the log of a failure that was mended or excused."""
    return {step: card.logs[step] for step in failed_steps(card) if card.logs.get(step)}


def packages(card: CellSummary) -> dict[str, str]:
    identity = card.found.get("identity")
    found = identity.data.get("packages") if isinstance(identity, Record) else None
    return {name: str(found[name]) for name in sorted(found)} if isinstance(found, dict) else {}


def fitting_engines(card: CellSummary) -> list[str]:
    return [str(trial.column) for trial in trials(card) if trial.state == "fits"]
