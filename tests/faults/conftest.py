import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.faults.parts import OwnDaemon, small_disk

pytest.register_assert_rewrite("tests.faults.scene")


@pytest.fixture(scope="package")
def own(base):
    """A daemon that holds the base, on a disk of its own."""
    # Not under pytest's folder: a socket's path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="kmx") as name,
        small_disk(Path(name, "data-root")) as disk,
        OwnDaemon(Path(name), disk) as daemon,
    ):
        daemon.start()
        with subprocess.Popen(["docker", "save", base["image"]], stdout=subprocess.PIPE) as saving:
            env = os.environ | daemon.env
            subprocess.run(["docker", "load"], stdin=saving.stdout, env=env, check=True)
        yield daemon
