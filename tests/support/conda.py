"""Install other people's tools from conda-forge, so that tests can read our output with them."""

import shutil
import subprocess

import pytest

from kmatrix.store import Store
from tests.support import needs


def program(name, package=None, *others, on_path=True):
    """Return a program's path: the one on PATH, or one that is installed once and then kept."""
    needs.NETWORK.require()
    found = shutil.which(name)
    if on_path and found:
        return found
    store = Store.default()
    prefix = store.folder("tools") / f"conda-{package or name}".replace("=", "-")
    with store.lock("conda"):
        if not (prefix / "complete").exists():
            if not shutil.which("micromamba"):
                pytest.skip(f"there is no {name}, and no micromamba to install it with")
            shutil.rmtree(prefix, ignore_errors=True)
            command = ["micromamba", "create", "--yes", "--quiet", f"--prefix={prefix}"]
            command += ["--channel=conda-forge", package or name, *others]
            subprocess.run(command, check=True)
            (prefix / "complete").touch()
    return str(prefix / "bin" / name)
