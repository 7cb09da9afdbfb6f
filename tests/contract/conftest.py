"""Fixtures that write a small engine and library, and check one against the other."""

from itertools import count
from textwrap import dedent

import pytest

from kmatrix.contract import compare


@pytest.fixture
def tree(tmp_path):
    """Writes a folder. A string is the package's one module; a dict has whole paths."""
    numbers = count()

    def write(files, default=""):
        root = tmp_path / f"tree{next(numbers)}"
        files = {default: files} if isinstance(files, str) else files
        package = {f"{default.partition('/')[0]}/__init__.py": ""} if default else {}
        for name, text in (package | files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            data = text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
            (root / name).write_bytes(data)
        return root

    return write


@pytest.fixture
def run(tree):
    """Checks the engine `eng` against the library `lib`."""

    def check(engine, library, *, since=None, engine_since=None, **options):
        if since is not None:
            options["since"] = tree(since, "lib/__init__.py")
        if engine_since is not None:
            options["engine_since"] = tree(engine_since, "eng/main.py")
        return compare(tree(engine, "eng/main.py"), tree(library, "lib/__init__.py"), **options)

    return check


@pytest.fixture
def failures(run):
    """The kind and symbol of each finding that fails the check."""
    return lambda *sides, **options: [(f.kind, f.symbol) for f in run(*sides, **options).failures]
