"""Make one run of one check, with its log, and turn what it found into a record."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from kmatrix.errors import BuildError, InputError
from kmatrix.host.log import Activity, Log, ProgressReporter
from kmatrix.probe_client import kernel_store, protocol
from kmatrix.records import WARM, Record
from kmatrix.records.current import CurrentResults, installed_engines
from kmatrix.store import Store
from kmatrix.verify.jobs import ProbeJob
from kmatrix.verify.joining import join
from kmatrix.verify.probe_output import ProbeOutput
from kmatrix.verify.procedures import CheckRun
from kmatrix.verify.requests import CheckRequest, EngineSource
from kmatrix.verify.target import CheckTarget

_PHASE = "serve: "  # how the probe starts a line that says how far an engine has come


@dataclass(frozen=True)
class Recorder:
    """Runs single checks of one target in one container image or local Python."""

    environment: protocol.Environment
    target: CheckTarget
    image: str  # what the records are about: an image's config digest, or a name for a host
    store: Store
    engines: Sequence[EngineSource]
    activity: Activity
    base: str = ""  # a hash of the image's layers but the last, if a bump changes only that one

    def record(
        self, request: CheckRequest, earlier: CurrentResults, *, again: bool = True
    ) -> Record:
        """Run a request that has its device and model. `earlier` has the results before it.

        With `again`, every case runs and compiles for itself, whatever the store holds.
        """
        check = request.check
        created, started = datetime.now(UTC), time.monotonic()
        path = self._log_path(request, created)
        step, activity = _step(request), self.activity
        if request.model:
            activity = replace(activity, reporter=PhaseReporter(activity.reporter, step))

        jobs = request.jobs
        if check.reuses and not again and kernel_store.is_on():
            reuse = {"reuse": {"image": self.image, "base": self.base}}
            jobs = tuple(replace(job, job=job.job | reuse) for job in jobs)
        installed = installed_engines(earlier)
        if check.scope == "image" and installed is not None:
            jobs = tuple(job for job in jobs if job.name in installed)
        with activity.logged(step, path) as log:
            outputs = [(job, self._carry_out(request, job, earlier, log)) for job in jobs]
            is_joined = len(jobs) != 1 or (self.target.is_stack and check.scope == "library")
            output = join(outputs) if is_joined else outputs[0][1]
            for case in output.cases:
                if case.fails_check:
                    log.write(f"FAILED {case.name}: {case.reason}")

        cases = output.cases
        if check.is_per_device:  # a device proves nothing about the archs that it does not run
            cases = [replace(case, arch=arch) for arch in request.archs for case in cases]
        has_run = any(case.status != "skipped" for case in cases)
        return Record(
            image=self.image,
            check=check.name,
            code=request.code,
            environment=request.environment,
            created=created.isoformat(timespec="microseconds"),
            seconds=round(time.monotonic() - started, 2),
            cases=tuple(cases),
            notes=(
                *(request.device.notes if has_run else ()),
                *output.notes,
                *request.notes,
                *self.environment.notes,
            ),
            data=output.data,
            log=path.relative_to(self.store.root).as_posix(),
        )

    def _carry_out(
        self, request: CheckRequest, job: ProbeJob, earlier: CurrentResults, log: Log
    ) -> ProbeOutput:
        """Run one job. A probe that gives no answer has failed, and bad input is raised."""
        inputs = {
            name: result.data
            for name, result in earlier.items()
            if name in request.check.reads and isinstance(result, Record)
        }
        run = CheckRun(
            request, job, self.environment, self.target, self.engines, inputs, self.store, log
        )
        try:
            output = run.carry_out()
            return _noting_reuse(output) if "reuse" in job.job else output
        except BuildError as error:
            return ProbeOutput.failure(error.message)
        except InputError as error:
            if not request.model:
                raise
            message = f"the model {request.model.name}: {error.message}"
            raise InputError(message, hint=error.hint or f"see {log.path}") from error

    def _log_path(self, request: CheckRequest, created: datetime) -> Path:
        """Return a path that no other run has, not even one of this check in the same second."""
        words = [request.check.name, self.target.fingerprint or self.image[-12:]]
        if not self.target.fingerprint:  # several targets may share one image
            words += [library.name for library in self.target.libraries]
        words += [request.environment.get(fact, "")[:60] for fact in ("model", "profile")]
        name = "-".join([*filter(None, words), f"{created:%Y%m%dT%H%M%S}"])
        return self.store.folder("logs") / (re.sub(r"[^\w.-]", "_", name) + ".log")


def _noting_reuse(output: ProbeOutput) -> ProbeOutput:
    """Add notes on how many cases did not run in this image, and how many compiles did not."""
    notes = []
    if cases := sum(case.reused for case in output.cases):
        total = len(output.cases)
        notes.append(f"reused {cases} of {total} cases, since nothing that they read has changed")
    compiles = output.data.get("kernel_store", {})
    if compiles.get("reused"):
        notes.append(f"reused {compiles['reused']} of {sum(compiles.values())} compiles")
    return output + ProbeOutput([], notes)


def _step(request: CheckRequest) -> str:
    """Describe a run, for the progress display."""
    step = f"serving {request.model.name}" if request.model else f"checking {request.check.name}"
    if request.check.name == WARM:
        step += " warm"
    return f"{step} on {request.device.title}" if request.device.title else step


@dataclass
class PhaseReporter:
    """A `ProgressReporter` that makes a step of each phase, since an engine takes many minutes."""

    inner: ProgressReporter
    heading: str
    _tally: str = ""  # it lasts through the phases, and a new step would drop it

    def step(self, name: str, text: str) -> None:
        self.inner.step(name, text)

    def line(self, name: str, text: str) -> None:
        if text.startswith(_PHASE):
            self.inner.step(name, f"{self.heading}: {text.removeprefix(_PHASE)}")
            if self._tally:
                self.inner.tally(name, self._tally)
        else:
            self.inner.line(name, text)

    def tally(self, name: str, text: str) -> None:
        self._tally = text
        self.inner.tally(name, text)

    def done(self, name: str, outcome: str = "") -> None:
        self.inner.done(name, outcome)
