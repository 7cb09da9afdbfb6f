"""The supervisor's side of `serve`, which runs none of the engine's code."""

import json
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from probe.causes import NEEDS_GPU, NOT_SIMULATED
from probe.compilers.relay import relaying
from probe.job import RECIPE, Case, Job
from probe.runner import Runner
from probe.serve.session import START_PATIENCES

_FOLLOW_SECONDS = 0.2
# In a warm image, the first Python to look for the engine would fill the caches.
NOT_WARM = {"KMATRIX_WARM": ""}


@dataclass(frozen=True)
class EngineCase:
    """The case that runs the engine. It gets the log, the report's file, and the `arguments`."""

    target: str
    arguments: tuple[str, ...] = ()
    other_user: bool = False  # whether root is dropped even in an image that is not kmatrix's


_SERVE = EngineCase("probe.serve.case:serve")


def check(runner: Runner, engine_case: EngineCase = _SERVE) -> list[Case]:
    """Serve the job's model on its simulated or real GPU, and return a case for each finding."""
    job = runner.job
    device = job["gpu"]["name"] if job.get("gpu") else (job.get("simulated") or {}).get("profile")
    title = f"{job['model']['name']} on {device or 'no GPU'}"
    arch = next(iter(job["archs"]), None)
    cases = _serve(runner, engine_case)
    return [{**case, "name": f"{title}: {case['name']}", "arch": arch} for case in cases]


def _serve(runner: Runner, engine_case: EngineCase) -> list[Case]:
    job = runner.job
    if not (RECIPE / "server.py").exists():
        return [_skipped(f"the folder of {job['engine']['name']} has no server.py", NOT_SIMULATED)]
    if not job.get("gpu") and not job.get("simulated"):
        return [_skipped("there is no GPU, and only CUDA's can be simulated", NEEDS_GPU)]
    plan = runner.run(
        "arguments", "probe.serve.case:count_ranks", prepare=False, variables=NOT_WARM
    )
    if plan["status"] != "passed":
        return [plan]
    if "mistake" in plan["value"]:
        runner.mistake = plan["value"]["mistake"]
        return []
    ranks = plan["value"]["ranks"]
    if job.get("gpu") and ranks > (given := job["gpu"].get("count", 1)):
        return [_skipped(f"its arguments ask for {ranks} GPUs, and it is given {given}", NEEDS_GPU)]
    return _run_engine(runner, engine_case, ranks)


def _run_engine(runner: Runner, engine_case: EngineCase, ranks: int) -> list[Case]:
    """Run the engine in a case of its own, and take over that case's report."""
    folder = Path(tempfile.mkdtemp(prefix="kmatrix-serve-"))
    folder.chmod(0o755)
    log, report_file = folder / "engine.log", folder / "report.json"
    for path in (log, report_file):
        path.touch()
        path.chmod(0o666)  # the case may run as another user
    with _following(log), relaying(runner, folder):
        outcome = runner.run(
            "start",
            engine_case.target,
            str(log),
            str(report_file),
            *engine_case.arguments,
            timeout=_time_limit(runner.job),
            prepare=False,
            simulate=not runner.job.get("gpu"),
            devices=ranks,
            other_user=engine_case.other_user,
            variables=NOT_WARM,
        )
    if not report_file.stat().st_size:
        return [outcome]
    report = json.loads(report_file.read_text("utf-8"))
    runner.mistake = report["mistake"]
    runner.data.update(report["data"], ranks=ranks)
    runner.notes.update(report["notes"])
    return list(report["cases"])


def _time_limit(job: Job) -> float:
    """Return the seconds for the whole run: as long for the requests as for the start."""
    return float(2 * START_PATIENCES * job["engine"]["patience"] + job["timeout"])


def _skipped(reason: str, cause: str) -> Case:
    return {"name": "start", "status": "skipped", "reason": reason, "cause": cause}


@contextmanager
def _following(log: Path) -> Iterator[None]:
    """Copy a file to the check's log as it grows, since a start can take many minutes."""
    is_over = threading.Event()

    def follow() -> None:
        with log.open("rb") as source:
            was_over = False
            while not was_over:
                was_over = is_over.wait(_FOLLOW_SECONDS)
                shutil.copyfileobj(source, sys.stderr.buffer)
                sys.stderr.buffer.flush()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
