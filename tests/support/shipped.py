"""The shipped matrix, and a way to patch the real AITER release that it pins."""

import difflib

import yaml

from tests.support.workspace import ROOT

SHIPPED = yaml.safe_load((ROOT / "matrix.yaml").read_text())
CELL = "aiter-0.1.7-rocm7.2-debian"
RELEASE = "amd-aiter==0.1.7.post2.dev18"


def patch(sdist, name, old=None, new=None):
    """Return a patch that replaces text in a file.

    With no `old`, the patch makes `new` the whole file, or removes the file if there is no `new`
    either.
    """
    exists = (sdist / name).exists()
    before = (sdist / name).read_text() if exists else ""
    assert old is None or old in before
    after = before.replace(old, new) if old else new or ""
    lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    names = f"a/{name}" if exists else "/dev/null", f"b/{name}" if after else "/dev/null"
    return "".join(difflib.unified_diff(*lines, *names))
