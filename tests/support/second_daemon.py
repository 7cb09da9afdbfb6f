"""Run the command in the arguments with a Docker daemon and a store of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.daemons import current_docker

with (
    tempfile.TemporaryDirectory(prefix="kmx", ignore_cleanup_errors=True) as folder,
    current_docker(Path(folder), containerd=False) as selected,
):
    env = os.environ | selected | {"KMATRIX_CACHE": f"{folder}/store"}
    status = subprocess.run(sys.argv[1:], env=env, check=False).returncode
sys.exit(status)
