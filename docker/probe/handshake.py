"""Exit if the host has gone before the probe started.

The probe exits when its input closes. If kmatrix is killed while the container starts, that may
never happen. So the host sends a byte after the start, and the probe exits if none arrives in time.
"""

import os
import select
import sys

from probe.job import read_job

# The status of a killed process. A host that was only late then blames the machine, not the image.
_KILLED = 128 + 9


def await_host() -> None:
    """Return once the host's byte has arrived, or at once if the job asks for no handshake."""
    seconds = read_job().get("handshake")
    if not seconds:
        return
    is_readable = select.select([0], [], [], seconds)[0]
    if not is_readable or not os.read(0, 1):
        print(f"no word from the host within {seconds} s", file=sys.stderr)
        sys.exit(_KILLED)
