"""Load the tables that choose a kernel for each shape, as AITER does at a first call."""

import importlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from probe.causes import describe


def check(context: Any) -> None:
    """Fail for each table that does not load, and count those that do."""
    loaders = _loaders(context.arch)
    failed = 0
    for name, load in loaders.items():
        try:
            load()
        except Exception as error:
            failed += 1
            context.fail(name, f"{name} does not load: {describe(error)}")
    context.share("tuning tables that load", len(loaders) - failed, len(loaders))


def _loaders(arch: str) -> dict[str, Callable[[], object]]:
    """Return a function that loads each table, by the table's path or the name of its setting."""
    core: Any = importlib.import_module("aiter.jit.core")
    package = Path(core.__file__).parents[1]
    assembly = Path(core.AITER_CSRC_DIR).with_name("hsa") / arch
    loaders: dict[str, Callable[[], object]] = {}
    for path in sorted([*package.glob("configs/**/*.csv"), *assembly.rglob("*.csv")]):
        if "untuned" not in path.name:  # those are the tuner's input
            loaders[str(path.relative_to(package.parent))] = partial(_load_csv, path)
    for path in sorted(package.glob("ops/triton/configs/**/*.json")):
        loaders[str(path.relative_to(package.parent))] = partial(_load_json, path)
    # In 2025 the import chose each family's file. Since 2026 a property merges it on first use.
    holder = getattr(core, "AITER_CONFIGS", core)
    for name in dir(holder):
        if name.startswith("AITER_CONFIG_") and name.endswith("_FILE"):
            loaders[name] = partial(_find_table, holder, name, may_lack=holder is not core)
    return loaders


def _shapes_file(table: Path) -> Path:
    """Return the file of shapes that a table was tuned from. Its columns are the table's key."""
    return table.with_name(table.name.replace("tuned", "untuned"))


def _find_table(holder: Any, name: str, *, may_lack: bool) -> None:
    """Raise if one of AITER's settings names a table that the image should have, and lacks."""
    table = Path(getattr(holder, name))
    if not (table.exists() or may_lack) and _shapes_file(table).exists():
        raise AssertionError(f"the image lacks {table}")


def _load_csv(path: Path) -> None:
    """Raise unless pandas reads the table with a header, its key's columns and numeric sizes."""
    pandas = importlib.import_module("pandas")
    table = pandas.read_csv(path, comment="#")
    if len(table.columns) < 2:
        raise AssertionError(f"its first line is no header: {table.columns[0][:60]!r}")
    if not isinstance(table.index, pandas.RangeIndex):
        raise AssertionError("its rows have more fields than its header")
    shapes = _shapes_file(path)
    if shapes != path and shapes.exists():
        wanted = {name.strip() for name in pandas.read_csv(shapes, nrows=0).columns} & set("MNK")
        if lacking := sorted(wanted - set(table.columns)):
            raise AssertionError(f"it has no column {lacking[0]}")
    # One word among the sizes makes pandas read them all as text, and then no shape is found.
    for name in {"B", "M", "N", "K", "token", "cu_num"} & set(table.columns):
        wrong = table[name][pandas.to_numeric(table[name], errors="coerce").isna()]
        if len(wrong):
            raise AssertionError(f"{name} of row {wrong.index[0] + 1} is {wrong.iloc[0]!r}")


def _load_json(path: Path) -> None:
    json.loads(path.read_bytes())
