"""Time two sites' kernels in turns, on one GPU."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from kmatrix.errors import UnreachableError
from kmatrix.host import gpus
from kmatrix.host.log import Activity
from kmatrix.probe_client import protocol
from kmatrix.records import KERNELS_GPU
from kmatrix.records.timing import ROUNDS, Timing, turns
from kmatrix.store import Store, digest
from kmatrix.verify.requests import plan_checks
from kmatrix.verify.target import CheckTarget


def benchmark_interleaved(
    sides: Sequence[tuple[protocol.Environment, CheckTarget]], store: Store, activity: Activity
) -> tuple[gpus.Gpu, list[Timing]]:
    """UnreachableError says why it cannot be done here."""
    at_hand = sides[0][0].gpus()
    for _, subject in sides:
        if isinstance(obstacle := plan_checks(subject, [])[KERNELS_GPU], str):
            raise UnreachableError(obstacle)
        at_hand = gpus.suited(at_hand, subject.archs)
    gpu = at_hand[0]
    times: defaultdict[tuple[str, str], tuple[list[float], list[float]]]
    times = defaultdict(lambda: ([], []))
    with store.lock("gpu"), ExitStack() as stack:
        probes = []
        for index, (site, subject) in enumerate(sides):
            job = subject.library.job(KERNELS_GPU, [gpu.target])
            job |= {"only": subject.only, "vendored": subject.vendored}
            path = store.folder("logs") / f"rounds-{digest(activity.name)[:12]}-{index}.log"
            log = stack.enter_context(activity.logged("compiling the kernels to time", path))
            running = protocol.started(site, job, subject.library.folder, log, gpu, rounds=True)
            probes.append(stack.enter_context(running))
        for each in probes:  # both are idle before either is timed
            _speeds(each)
        activity.step(f"timing both in turns on {gpu.name}")
        for index in turns():
            probes[index].channel.send(b"round")
            for key, microseconds in _speeds(probes[index]).items():
                times[key][index].append(microseconds)
    whole = {key: both for key, both in times.items() if all(len(t) == ROUNDS for t in both)}
    return gpu, [Timing.of(*key, *both) for key, both in whole.items()]


def _speeds(running: protocol.Probe) -> dict[tuple[str, str], float]:
    data = running.answer()["data"]
    if obstacle := data.get("obstacle"):
        raise UnreachableError(obstacle)
    return {
        (each["kernel"], each["shape"]): each["microseconds"] for each in data.get("speeds", ())
    }
