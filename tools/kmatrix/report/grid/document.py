"""The report as JSON. A cell has the fields of `list` that hold on any machine, and more."""

from dataclasses import asdict
from typing import Any

from kmatrix.records import CellResult
from kmatrix.records.documents import as_json
from kmatrix.records.summary import CellSummary
from kmatrix.report.grid import details, speeds
from kmatrix.report.grid.engines import Trial, trials
from kmatrix.report.grid.model import Grid, commit

FORMAT = 1
_OF_ONE_MACHINE = ("tags", "wheel", "rebuilt", "log", "shell")


def render(sheet: Grid) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "counts": sheet.counts,
        "cells": [_cell(card) for card in sheet.cards],
        "earlier": [_cell(card) for card in sheet.earlier],
        "pairs": [
            {
                "library": grid.library,
                "pin": row.pin,
                "engine": column.name,
                "held": column.held,
                "state": match.state,
            }
            for grid in sheet.grids.values()
            for row in grid.rows.values()
            for column, match in row.matches.items()
        ],
    }


def _cell(card: CellSummary) -> dict[str, Any]:
    result = CellResult(card.cell, card.platform, card.toolchain, card.verdict, card.fingerprint)
    result.notes, result.bootstrapped = list(card.notes), card.bootstrapped
    (listed,) = as_json([result])["cells"]
    return {key: value for key, value in listed.items() if key not in _OF_ONE_MACHINE} | {
        "library": card.library,
        "pin": card.pin,
        "base": card.base,
        "cpu": card.cpu,
        "source": card.source,
        "commit": commit(card) or None,
        "image": card.image,
        "reference": card.reference,
        "pull": details.pull_command(card),
        "versions": card.versions,
        "engines": [_engine(trial) for trial in trials(card)],
        "devices": [
            {"gpu": device.gpu, "arch": device.arch, "driver": device.driver}
            | {"speeds": [speed.model_dump() for speed in device.speeds]}
            for device in speeds.devices(card)
        ],
        "logs": details.logs(card),
    }


def _engine(trial: Trial) -> dict[str, Any]:
    return {
        "name": trial.column.name,
        "served": trial.fit.engine.served,
        "held": trial.fit.engine.installed,
        "state": trial.state,
        "reason": trial.fit.reason,
        "findings": [asdict(finding) for finding in trial.findings],
    }
