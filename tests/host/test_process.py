"""Time limits of child processes."""

import pytest

from kmatrix.errors import MachineError
from kmatrix.host import process


def test_a_child_that_exits_by_itself_when_its_time_is_up_gives_no_verdict():
    script = "trap 'exit 130' INT; while :; do sleep 0.01; done"  # as the docker command does
    with pytest.raises(MachineError, match="passed its"):
        process.stream(["sh", "-c", script], print, timeout=0.3)
