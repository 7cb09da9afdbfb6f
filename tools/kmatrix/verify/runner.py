"""Run the checks that are due, in order, and store a record of each."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from functools import partial
from itertools import groupby

from kmatrix.errors import UnreachableError
from kmatrix.host import gpus
from kmatrix.records import CHECKS, WARM, Check, Record, Verdict
from kmatrix.records.current import NO_ENGINE, CurrentResults, current_results, installed_engines
from kmatrix.verify.devices import Device
from kmatrix.verify.recording import Recorder
from kmatrix.verify.requests import CheckRequest, check_keys, plan_checks
from kmatrix.verify.result_store import ResultStore


class CheckRunner(Recorder):
    """Runs all checks of one target in one container image or local Python."""

    def run(self, *, again: bool, upto: str | None = None, overlap: bool = False) -> Verdict:
        """Run each check that has no current record, and return the verdict.

        Args:
            again: Also run the checks that have a current record, and reuse none of their cases.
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
                    if isinstance(plan[name], str) or CHECKS[name].is_per_device
                }
            for group in _parallel_groups(overlap=overlap):
                due = self._due([each for each in requests if each.check in group], results)
                results |= self._side_by_side(due, partial(self._result, results, again=again))
        return self.target.judge(results)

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
        """Make each run of a check that is due. Return its result, or why it was skipped."""
        check, stored = request.check, ResultStore(self.store)
        if check.scope == "image" and installed_engines(earlier) == []:
            return NO_ENGINE
        try:
            for run in self._runs(request):
                if again or not stored.records(self.image, run.key):
                    # Two runs on a real GPU at once would spoil each other's timings.
                    with self.store.lock("gpu") if run.device.gpus else nullcontext():
                        record = self.record(run, earlier, again=again)
                    stored.add(record)
                    if not check.is_per_device:
                        return record
        except UnreachableError as error:
            # The runs that were made stand, and so do those from the GPUs of other hosts.
            result = self._stored_results({check.name: request}).get(check.name)
            if check.is_per_device and isinstance(result, Record):
                return result
            return ", and ".join(filter(None, [error.message, request.why_not_simulated]))
        return self._stored_results({check.name: request})[check.name]

    def _runs(self, request: CheckRequest) -> Iterator[CheckRequest]:
        """Yield a check's runs. After the simulated ones, raise UnreachableError if no GPU fits."""
        check = request.check
        if not check.is_per_device:
            yield request
        yield from request.simulated_runs
        if not check.uses_real_gpus or self.target.toolchain:
            return
        if check.also_real and self.target.asked.device:
            raise UnreachableError("with --simulate it uses no real GPU")
        at_hand = self.environment.gpus()
        if check.name == WARM:  # kernels are chosen by a GPU's name and size, not only by its arch
            names = {device.facts["gpu"] for device, _ in request.simulated}
            at_hand = [gpu for gpu in at_hand if gpu.name in names]
        for gpu in gpus.suited(at_hand, self.target.archs):
            if not request.models:
                yield request.on(Device((gpu,)))
            # An engine gets all GPUs of this model, and uses one for each of its ranks.
            alike = tuple(
                each for each in at_hand if (each.name, each.arch) == (gpu.name, gpu.arch)
            )
            for model in request.models:
                yield request.on(Device(alike), model)


def _parallel_groups(*, overlap: bool) -> list[list[Check]]:
    """Split the checks into groups that run one after the other.

    With `overlap`, neighbours with the same prerequisites share a group. A check on a device
    never does: timings need an idle machine, and an engine needs most of its memory.
    """

    def group_key(check: Check) -> object:
        return check.prerequisites if overlap and not check.is_per_device else check.name

    return [list(group) for _, group in groupby(CHECKS.values(), group_key)]
