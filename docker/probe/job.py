"""The probe's input and output: the job that the host sent, and the result that it gets back."""

import json
from pathlib import Path
from typing import Any

# The host puts job.json and the recipe's folder beside the probe's.
ROOT = Path(__file__).resolve().parents[1]
RECIPE = ROOT / "recipe"  # a library's, or the engine's in a check of the whole image
LIBRARIES = ROOT / "libraries"  # in a check of the whole image, each library's recipe by its name
_RESULT_MARKER = "KMATRIX-RESULT "

Job = dict[str, Any]
# One case's result: its `name`, `status` and `reason`, and perhaps `arch`, `cause`, `required`,
# `seconds`, `reused`, and the `value` that its function returned.
Case = dict[str, Any]


def read_job() -> Job:
    """Return the job that the host sent."""
    return dict(json.loads((ROOT / "job.json").read_text()))


def library_jobs(job: Job) -> dict[Path, Job]:
    """Return the job as each of its libraries sees it, by the folder of that library's recipe."""
    if "libraries" not in job:
        return {RECIPE: job}
    return {LIBRARIES / library["name"]: job | library for library in job["libraries"]}


def parts_of(whole: Case, parts: list[Case]) -> list[Case]:
    """Return the cases that came out of one process, marked as reused if its result was."""
    return [part | {"reused": True} for part in parts] if whole.get("reused") else parts


def send_result(result: dict[str, Any]) -> None:
    """Print a result for the host, as a marked line of standard output."""
    # A library may have left a line unfinished.
    print(f"\n{_RESULT_MARKER}{json.dumps({'cases': [], **result})}", flush=True)
