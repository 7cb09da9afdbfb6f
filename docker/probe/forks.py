"""Run functions in forks of this process, so that they share its imports and nothing else."""

import contextlib
import gc
import json
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from probe.causes import BROKEN, describe_exit
from probe.child import Context, attempt
from probe.job import Case

_POLL_SECONDS = 0.005


def fork(work: Callable[[], object]) -> int:
    """Call `work` in a new process, and return that process's id.

    The process exits with 0 if `work` returns and 1 if it raises. It never returns to the caller's
    code, and runs none of the exit handlers that it inherited.
    """
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def fork_each(
    context: Context,
    work: Callable[[str], Any],
    names: Sequence[str],
    limit: float,
    parallel: int = 0,
) -> dict[str, Case]:
    """Call `work(name)` for each name in a fork of its own, and return the results by name.

    Each call may take `limit` seconds, and may return any JSON. At most `parallel` run at once,
    or by default as many as the job allows.
    """
    waiting = deque(enumerate(names))
    running: list[_Call] = []
    results = {}
    gc.freeze()  # or a collection in a fork copies the whole heap
    while waiting or running:
        while waiting and len(running) < (parallel or context.job["jobs"]):
            index, name = waiting.popleft()
            running.append(_Call(context, partial(work, name), name, index))
        time.sleep(_POLL_SECONDS)
        for call in list(running):
            if result := call.poll(limit):
                results[call.name] = result
                running.remove(call)
    return {name: results[name] for name in names}


class _Call:
    """One call of `fork_each`, running in a fork.

    The fork stays in its case's process group, so the runner ends it along with the case.
    """

    def __init__(self, context: Context, work: Callable[[], Any], name: str, index: int) -> None:
        self.name = name
        self._result_file = context.scratch / f"fork-{index}.json"
        self._pid = fork(partial(self._run, context, work))
        self._started = time.monotonic()

    def _run(self, context: Context, work: Callable[[], Any]) -> None:
        # `poll` reports a result that could not be written as a missing one.
        with contextlib.suppress(BaseException):
            result = attempt(work, context, heading=f"--- {self.name}")
            self._result_file.write_text(json.dumps(result))

    def poll(self, limit: float) -> Case | None:
        """Return the result, or None while it runs. After `limit` seconds it is killed."""
        has_ended, wait_status = os.waitpid(self._pid, os.WNOHANG)
        seconds = time.monotonic() - self._started
        if has_ended:
            status = os.waitstatus_to_exitcode(wait_status)
        elif seconds < limit:
            return None
        else:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            status = None
        result: Case = {"status": "failed", "reason": describe_exit(status, limit), "cause": BROKEN}
        if status == 0 and self._result_file.exists():
            result = json.loads(self._result_file.read_text())
        self._result_file.unlink(missing_ok=True)
        return {**result, "seconds": round(seconds, 2)}
