"""Run a recipe's warm.sh, and stop it if it hangs. Fail only for a fault of the machine.

A library that cannot be imported still gets its image: the ladder says why, inside it. An image
that a full disk has spoilt would keep its fingerprint's tag, and fail for ever.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

IDLE_SECONDS = 30
TOTAL_SECONDS = 900
_MACHINE = re.compile(
    rb"(?i:no space left on device|dis[ck] quota exceeded)|Cannot allocate memory"
)


def ticks() -> int:
    """CPU time used by every process of this build but this one."""
    total = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if stat.parent.name != str(os.getpid()):
                total += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return total


def oom_kills() -> list[str]:
    with contextlib.suppress(OSError):
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    return []


def relay(output: Iterable[bytes], faults: list[str]) -> None:
    for line in output:
        os.write(1, line)
        faults += map(bytes.decode, _MACHINE.findall(line))


def wait(child: "subprocess.Popen[bytes]") -> int:
    started = busy = time.monotonic()
    used = ticks()
    while (now := time.monotonic()) < min(busy + IDLE_SECONDS, started + TOTAL_SECONDS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.wait(1)
        if abs(ticks() - used) > 20:  # a loop that polls a lock uses less
            busy, used = now, ticks()
    os.killpg(child.pid, signal.SIGKILL)
    print(f"warm.sh hung, and was stopped after {now - started:.0f} s")
    return 1


def main(command: list[str]) -> str | None:
    kills, faults = oom_kills(), list[str]()
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    )
    reader = threading.Thread(target=relay, args=[child.stdout, faults], daemon=True)
    reader.start()
    status = wait(child)
    reader.join(2)  # a process that it left behind may hold the pipe
    if status and oom_kills() != kills:
        faults.append("Cannot allocate memory")
    if status and not faults:
        print("warm.sh failed; going on")
    return f"error: during warm.sh: {faults[0]}" if faults else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
