"""Run the checks that are due, in order, and store a record of each."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby

from kmatrix.errors import BuildError, UnreachableError
from kmatrix.host.log import Activity
from kmatrix.probe_client import protocol
from kmatrix.records import CHECKS, Check, Record, Verdict
from kmatrix.records.current import CurrentResults, current_results
from kmatrix.store import Store
from kmatrix.verify.devices import Device, find_devices
from kmatrix.verify.probe_output import ProbeOutput
from kmatrix.verify.procedures import CheckRun
from kmatrix.verify.requests import CheckRequest, EngineSource, check_keys, plan_checks
from kmatrix.verify.result_store import ResultStore
from kmatrix.verify.target import CheckTarget


@dataclass(frozen=True)
class CheckRunner:
    """Runs the checks of one target in one container image or local Python."""

    environment: protocol.Environment
    target: CheckTarget
    image: str  # what the records are about: an image's config digest, or a name for a host
    store: Store
    engines: Sequence[EngineSource]
    activity: Activity

    def run(self, *, again: bool, upto: str | None = None, overlap: bool = False) -> Verdict:
        """Run each check that has no current record, and return the verdict.

        Args:
            again: Also run the checks that have a current record.
            upto: Run only this check and its prerequisites.
            overlap: Run checks at the same time if they do not depend on each other.
        """
        wanted = {upto, *CHECKS[upto].prerequisites} if upto else set(CHECKS)
        plan = plan_checks(self.target, self.engines)
        requests = [
            request
            for name, request in plan.items()
            if name in wanted and isinstance(request, CheckRequest)
        ]
        # The lock keeps the name that earlier releases take, since they may share this store.
        with self.store.lock("ladder", self.image):
            results = self._stored_results(plan)
            if again:
                # A result from another machine's GPU stands, since it cannot be repeated here.
                results = {
                    name: result
                    for name, result in results.items()
                    if isinstance(result, str) or CHECKS[name].is_per_device
                }
            for group in _parallel_groups(overlap=overlap):
                due = self._due([each for each in requests if each.check in group], results)
                results |= self._side_by_side(due, partial(self._result, results, again=again))
        return self.target.judge(results)

    def run_on(self, device: Device, request: CheckRequest, earlier: CurrentResults) -> Record:
        """Run one check on one device, and store its record.

        `earlier` has the results of the checks that ran before it.
        """
        check = request.check
        request = request.on(device)
        inputs = {
            name: result.data
            for name, result in earlier.items()
            if name in check.reads and isinstance(result, Record)
        }
        created, started = datetime.now(UTC), time.monotonic()
        short_name = self.target.fingerprint or self.image[-12:]
        path = self.store.folder("logs") / f"{check.name}-{short_name}-{created:%Y%m%dT%H%M%S}.log"
        on_gpu = f" on {device.gpu.name}" if device.gpu else ""

        with self.activity.logged(f"checking {check.name}{on_gpu}", path) as log:
            run = CheckRun(
                request=request,
                device=device,
                environment=self.environment,
                target=self.target,
                engines=self.engines,
                inputs=inputs,
                store=self.store,
                log=log,
            )
            try:
                output = run.carry_out()
            except BuildError as error:
                output = ProbeOutput.failure(error.message)
            for case in output.cases:
                if case.fails_check:
                    log.write(f"FAILED {case.name}: {case.reason}")

        cases = output.cases
        if check.is_per_device:  # a device proves nothing about the archs that it does not run
            cases = [replace(case, arch=arch) for arch in request.job["archs"] for case in cases]
        record = Record(
            image=self.image,
            check=check.name,
            code=request.code,
            environment=request.environment,
            created=created.isoformat(timespec="microseconds"),
            seconds=round(time.monotonic() - started, 2),
            cases=tuple(cases),
            notes=tuple(output.notes),
            data=output.data,
            log=path.relative_to(self.store.root).as_posix(),
        )
        ResultStore(self.store).add(record)
        return record

    def _stored_results(self, plan: dict[str, CheckRequest | str]) -> CurrentResults:
        keys = check_keys(plan)
        return current_results(keys, ResultStore(self.store).current(self.image, keys))

    def _due(self, requests: list[CheckRequest], results: CurrentResults) -> list[CheckRequest]:
        """Leave out the checks that are blocked or done.

        A check that runs on devices is never done, since this host may have one of a new kind.
        """
        blocked = self.target.judge(results).blocked
        return [
            request
            for request in requests
            if request.check.name not in blocked
            and (request.check.is_per_device or request.check.name not in results)
        ]

    def _side_by_side(
        self, due: list[CheckRequest], run: Callable[[CheckRequest], Record | str]
    ) -> CurrentResults:
        """Run each request in a thread of its own, unless there is only one."""
        if len(due) < 2:
            return {request.check.name: run(request) for request in due}
        results: CurrentResults = {}
        with ThreadPoolExecutor(len(due)) as pool:
            running = {pool.submit(run, request): request.check.name for request in due}
            for future in as_completed(running):
                results[running[future]] = future.result()
                unfinished = [name for name in running.values() if name not in results]
                if len(unfinished) == 1:
                    self.activity.step(f"waiting for {unfinished[0]}")
        return results

    def _result(
        self, earlier: CurrentResults, request: CheckRequest, *, again: bool
    ) -> Record | str:
        """Run a check on each device that needs it. Return its result, or why it was skipped."""
        check = request.check
        try:
            for device in find_devices(check.device, self.environment, self.target.archs):
                if again or not ResultStore(self.store).records(self.image, request.on(device).key):
                    # Two runs on a real GPU at once would spoil each other's timings.
                    with self.store.lock("gpu") if device.kind == "real" else nullcontext():
                        record = self.run_on(device, request, earlier)
                    if not check.is_per_device:
                        return record
        except UnreachableError as error:
            return earlier.get(check.name, error.message)
        return self._stored_results({check.name: request})[check.name]


def _parallel_groups(*, overlap: bool) -> list[list[Check]]:
    """Split the checks into groups that run one after the other.

    With `overlap`, neighbours with the same prerequisites share a group. A check on a real GPU
    never does, because its timings need an idle machine.
    """

    def group_key(check: Check) -> object:
        return check.prerequisites if overlap and check.device != "real" else check.name

    return [list(group) for _, group in groupby(CHECKS.values(), group_key)]
