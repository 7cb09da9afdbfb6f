"""Many small trials from one warm process: a fork each, so that none disturbs another."""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from probe.causes import ending
from probe.child import Context, failure


def fork_each(
    context: Context,
    trial: Callable[[str], Any],
    names: Sequence[str],
    limit: float,
    width: int = 0,
) -> dict[str, dict[str, Any]]:
    waiting = list(enumerate(names))[::-1]
    running: dict[int, tuple[int, float]] = {}
    results = {}
    gc.freeze()  # or a collection in a fork copies the whole heap
    while waiting or running:
        while waiting and len(running) < (width or context.job["jobs"]):
            index, name = waiting.pop()
            running[_fork(context, trial, name, index)] = (index, time.monotonic())
        time.sleep(0.005)
        for pid, (index, started) in list(running.items()):
            done, code = os.waitpid(pid, os.WNOHANG)
            seconds = time.monotonic() - started
            if not done and seconds < limit:
                continue
            if not done:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            del running[pid]
            status = os.waitstatus_to_exitcode(code) if done else None
            answer = context.scratch / f"fork-{index}.json"
            result = {"status": "failed", "reason": ending(status, limit), "cause": "broken"}
            if status == 0 and answer.exists():
                result = json.loads(answer.read_text())
            answer.unlink(missing_ok=True)
            results[names[index]] = {**result, "seconds": round(seconds, 2)}
    return {name: results[name] for name in names}


def _fork(context: Context, trial: Callable[[str], Any], name: str, index: int) -> int:
    if pid := os.fork():
        return pid
    try:
        try:
            result = {"status": "passed", "reason": "", "value": trial(name)}
        except BaseException as error:
            print(f"--- {name}", file=sys.stderr)
            result = failure(error, context)
        (context.scratch / f"fork-{index}.json").write_text(json.dumps(result))
    finally:
        os._exit(0)
