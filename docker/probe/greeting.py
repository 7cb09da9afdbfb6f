"""Wait for the host's first word.

The probe ends when its input closes. Rarely, a container whose client was killed around its start
never sees that close. So the host speaks once the start is over, and silence ends the probe.
"""

import json
import os
import select
import sys

from probe.runner import ROOT

_AS_IF_KILLED = 128 + 9  # a host that is only late takes this for the machine's fault


def await_host() -> None:
    seconds = json.loads((ROOT / "job.json").read_text()).get("greeting")
    if seconds and not (select.select([0], [], [], seconds)[0] and os.read(0, 1)):
        print(f"no word from the host within {seconds} s", file=sys.stderr)
        sys.exit(_AS_IF_KILLED)
