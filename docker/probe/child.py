"""One case, in a process of its own."""

import importlib
import json
import sys
import time
import traceback
import unittest
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probe.causes import classify, describe
from probe.job import ROOT


@dataclass
class Context:
    """What a case is given. docs/libraries.md describes `arch`, `scratch` and `note`."""

    arch: str
    scratch: Path
    job: dict[str, Any]
    started: float = field(default_factory=time.time)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)


def recipe_module(name: str) -> Any:
    """A file of the recipe's checks/, as part of a package, so it can import its siblings."""
    return importlib.import_module(f"recipe.checks.{name}")


def failure(error: BaseException, context: Context) -> dict[str, Any]:
    if isinstance(error, unittest.SkipTest):
        return {"status": "skipped", "reason": str(error)}
    traceback.print_exception(error)
    return {
        "status": "failed",
        "reason": describe(error),
        "cause": classify(error, context.job["owns"]),
    }


def main(folder: Path) -> None:
    call = json.loads((folder / "call.json").read_text())
    context = Context(call["arch"], folder, json.loads((ROOT / "job.json").read_text()))
    module, _, function = call["target"].partition(":")
    try:
        if call["prepare"] and (ROOT / "recipe" / "checks" / "prepare.py").exists():
            recipe_module("prepare").prepare(context)
        value = getattr(importlib.import_module(module), function)(context, *call["arguments"])
        result = {"status": "passed", "reason": "", "value": value}
    except BaseException as error:  # a library's SystemExit is a failure like any other
        result = failure(error, context)
    sys.stdout.flush()
    (folder / "result.json").write_text(json.dumps({**result, "notes": context.notes}))
