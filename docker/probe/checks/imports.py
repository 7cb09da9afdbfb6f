"""imports: the package and its core names load, and every submodule is tried."""

import importlib
import os
import re
import sys
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from probe import library
from probe.causes import NEEDS_GPU, describe
from probe.child import Context
from probe.forks import fork_each
from probe.job import Case
from probe.runner import Runner


def check(runner: Runner) -> list[Case]:
    job = runner.job
    homeless = f"{job['module']} with no home folder"

    def run(arch: str | None) -> Case:
        if arch:
            return runner.run(job["module"], "probe.checks.imports:package", arch=arch)
        case = runner.run(homeless, "probe.checks.imports:package", home=False, preimport=True)
        return {**case, "required": False}

    cases = runner.map(run, [*job["archs"], None])
    working = [case["arch"] for case in cases if case["arch"] and case["status"] == "passed"]
    if working:
        limit = job["timeout"] * 20
        sweep = runner.run(
            "submodules",
            f"{__name__}:sweep",
            arch=working[0],
            timeout=limit,
            preimport=True,
        )
        cases += _sorted_out(runner, sweep["value"]) if sweep["status"] == "passed" else [sweep]
        cases += _beside_engines_copies(runner, working[0])
    for case in cases:
        if case.get("cause") == NEEDS_GPU:
            case["status"] = "skipped"
    lost = [case for case in cases if case["status"] == "failed" and case["name"] in job["core"]]
    if lost and working:
        traced = runner.run("hidden errors", "probe.checks.imports:hidden", arch=working[0])
        if errors := traced.get("value"):
            lost[0]["reason"] += f"; `import {job['module']}` hid: {' | '.join(errors[:3])}"
    return cases


def _beside_engines_copies(runner: Runner, arch: str) -> list[Case]:
    """An engine may load both its own copy and the installed one, which can abort the process."""
    job = runner.job
    if not job["copies"] or job.get("vendored"):
        return []
    listing = runner.run("engines' copies", "probe.vendored:find", prepare=False)
    if listing["status"] != "passed":
        return [listing]
    cases = []
    for name, folder in listing["value"].items():
        title = f"{job['module']} beside {name}"
        case = runner.run(title, "probe.vendored:import_both", name, folder, arch=arch)
        if case["status"] == "failed" and not job["ours"]:
            runner.notes.add(f"no process can load {title}: {case['reason']}")
        cases.append({**case, "required": job["ours"]})
    return cases


def _sorted_out(runner: Runner, results: dict[str, Case]) -> list[Case]:
    runner.data = {"names": {}, "enums": {}}
    cases = []
    for name, result in results.items():
        for kind, found in (result.get("value") or {}).items():
            runner.data[kind].update(found)
        cases.append({"name": name, "required": name in runner.job["core"], **result})
    return cases


def package(context: Context) -> None:
    note_closed_caches(context)
    importlib.import_module(context.job["module"])
    mapped = set(re.findall(r"/\S+\.so\b\S*", Path("/proc/self/maps").read_text()))
    for path in sorted(filter(os.path.exists, mapped)):
        if Path(path).stat().st_mtime >= context.started - 1:
            compiles = f"the import first compiles {Path(path).name}"
            if context.job["ours"]:
                raise AssertionError(f"{compiles}: warm.sh has not")
            context.note(compiles)


def hidden(context: Context) -> list[str]:
    """What the package's own file catches while it loads. AITER then carries on without its ops."""
    module = context.job["module"]
    caught: list[BaseException] = []

    def watch(frame: FrameType, event: str, value: Any) -> Any:
        if event == "exception" and not isinstance(value[1], StopIteration):
            caught.append(value[1])
        return watch if frame.f_globals.get("__name__") == module else None

    sys.settrace(watch)
    try:
        importlib.import_module(module)
    finally:
        sys.settrace(None)
    return list(dict.fromkeys(map(describe, caught)))


def sweep(context: Context) -> dict[str, Any]:
    module = context.job["module"]
    importlib.import_module(module)
    names = list(dict.fromkeys([f"{module}:", *context.job["core"], *library.submodules(module)]))
    return fork_each(context, _load, names, min(context.job["timeout"], 60))


def _load(entry: str) -> dict[str, Any]:
    """An entry is `module`, or `module:name`; `a|b` asks for either."""
    *earlier, last = entry.split("|")
    for option in earlier:
        try:
            return _load(option)
        except (ImportError, AttributeError):
            continue
    name, _, attribute = last.partition(":")
    module = importlib.import_module(name)
    if attribute:
        getattr(module, attribute)
        return {}
    return _contents(name, module)


def _contents(name: str, module: ModuleType) -> dict[str, Any]:
    """What really loaded, for the contract check."""
    if not isinstance(module, ModuleType):
        return {}
    enums = {}
    for key, value in vars(module).items():
        if isinstance(value, type) and (members := getattr(value, "__members__", None)):
            numbers = {k: v.value for k, v in members.items() if hasattr(v, "value")}
            if numbers and all(type(number) is int for number in numbers.values()):
                enums[f"{name}.{key}"] = numbers
    lazy = "__getattr__" in vars(module)  # it has names that no listing shows
    return {"names": {} if lazy else {name: sorted(vars(module))}, "enums": enums}


def note_closed_caches(context: Context) -> None:
    """A cache inside the package cannot be moved, so whoever compiles must be able to write it."""
    packages = library.locations(context.job["module"])
    for cache in context.job.get("caches", {}).values():
        folders = [package / cache["folder"] for package in packages if cache["folder"]]
        for folder in folders:
            if folder.is_dir() and not os.access(folder, os.W_OK):
                context.note(f"a user who is not root cannot write to the cache {folder}")
