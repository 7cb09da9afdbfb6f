"""Pass a case's requests for kernels to the host, over the supervisor's own output and input.

That is the one way to the host that a remote daemon has too. Only the entries that a run needs
travel, and each new one is safe on the host as soon as it is compiled.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from probe.compilers import host_store
from probe.compilers.listener import listening
from probe.runner import Runner

_MARKER = b"KMATRIX-KERNELS "


@contextmanager
def relaying(runner: Runner, folder: Path) -> Iterator[None]:
    """Let this process and its cases reach the host's store in the block, if the job offers it."""
    if not runner.job.get("kernel_store"):
        yield
        return
    one_at_a_time = threading.Lock()

    def ask_the_host(connection: BufferedReader) -> bytes:
        request = connection.readline()
        if not request.endswith(b"\n"):  # its sender was killed
            return b""
        with one_at_a_time:
            with open(1, "wb", closefd=False) as output:
                output.write(_MARKER + request)
            return runner.from_host.get()

    path = folder / "kernels.socket"
    with listening(path, ask_the_host):
        path.chmod(0o666)  # the case may run as another user
        os.environ[host_store.VARIABLE] = str(path)
        yield
    one_at_a_time.acquire()  # for good, so that no request runs into the check's result
