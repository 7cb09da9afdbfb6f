"""The job `fit`: say which factor keeps a warm folder from fitting here. No engine is started."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import SkipTest

from probe.child import Context
from probe.job import RECIPE, Case, Job
from probe.runner import Runner
from probe.serve import libraries
from probe.serve.check import NOT_WARM
from probe.serve.report import new_case
from probe.serve.run import load_server
from probe.warm import factors, kinds
from probe.warm.folder import HOOK, VARIABLE, WarmFolder, some

_MOST_DIFFERENCES = 8  # that a case names


def check(runner: Runner) -> list[Case]:
    """Return a case for each factor."""
    path = runner.job.get("warm_folder") or os.environ.get(VARIABLE, "")
    target = "probe.warm.fit:compare"
    outcome = runner.run("the warm folder", target, path, prepare=False, variables=NOT_WARM)
    return list(outcome["value"]) if outcome["status"] == "passed" else [outcome]


def compare(context: Context, path: str) -> list[Case]:
    """Compare each factor. Its function returns what differs, or raises SkipTest."""
    warm, cases = WarmFolder.read(path), []
    for name, difference in _FACTORS.items():
        try:
            reason = difference(context.job, warm)
            cases.append(new_case(name, "failed" if reason else "passed", reason))
        except SkipTest as why:
            cases.append(new_case(name, "skipped", str(why)))
    return cases


def _files(job: Job, warm: WarmFolder) -> str:
    return warm.damage()


def _scratch(job: Job, warm: WarmFolder) -> str:
    root = Path(warm.manifest["root"])
    place = next(each for each in (root, *root.parents) if each.exists())
    if not os.access(place, os.W_OK):
        return f"the caches are copied to {root}, and this user cannot write to {place}"
    if os.statvfs(place).f_flag & os.ST_NOEXEC:
        return f"the caches are copied to {root}, and {place} is mounted noexec"
    return ""


def _gpu(job: Job, warm: WarmFolder) -> str:
    device = job.get("gpu") or job.get("simulated")
    if not device:
        raise SkipTest("there is no GPU")
    return _differences({"the GPU": warm.manifest["gpu"]}, {"the GPU": device["name"]})


def _installation(job: Job, warm: WarmFolder) -> str:
    then, now = warm.manifest, factors.installation(job)
    recorded, found = (
        {**each["releases"], "the engine's path": each["engine_at"]} for each in (then, now)
    )
    if differences := _differences(recorded, found, absent="not installed"):
        return differences
    # Inductor's keys hash every module of torch and Triton, so the same release is not enough.
    rebuilt = [name for name, build in now["builds"].items() if build != then["builds"][name]]
    if rebuilt:
        return f"the fill had another build of the same release of {some(rebuilt)}"
    uses_ninja = any(name.endswith("/build.ninja") for name in warm.files)
    if uses_ninja and now["installed"] > then["installed"]:
        return "the packages were installed again since the fill, so ninja would build again"
    # Triton's key has `platform.architecture()`, which asks that program. Older folders do not say.
    if then.get("has_file_program", now["has_file_program"]) != now["has_file_program"]:
        where = "here" if now["has_file_program"] else "in the fill"
        return f"the program `file` is installed only {where}, so Triton compiles its launchers"
    return ""


def _variables(job: Job, warm: WarmFolder) -> str:
    found = factors.variables(_environment(job, warm), warm.manifest["keyed_on"])
    return _differences(warm.manifest["keyed_values"], found, absent="not set")


def _name(job: Job, warm: WarmFolder) -> str:
    recorded = warm.manifest["served_as"]
    name = job["model"]["served_as"] if job.get("model") else recorded
    server = load_server() if (RECIPE / "server.py").exists() else None
    why = server.why_renamed(name, _environment(job, warm)) if server else ""
    if why:
        return str(why)
    _model(job)
    return _differences({"the model's name": recorded}, {"the model's name": name})


def _config(job: Job, warm: WarmFolder) -> str:
    _model(job)
    found = json.loads((libraries.MODEL / "config.json").read_bytes())
    return _differences(warm.manifest["config"], found, absent="absent")


def _arguments(job: Job, warm: WarmFolder) -> str:
    free = job["engine"]["warm"]["free_flags"]
    recorded, found = (flags(args, free) for args in (warm.manifest["args"], _model(job)["args"]))
    return _differences(recorded, found, absent="not given")


def flags(args: Sequence[str], free: Sequence[str]) -> dict[str, str]:
    """Return the words after each flag, leaving out the flags that match `free`.

    As for argparse, `=` is as good as a space, an underscore as a hyphen, and the last one wins.
    """
    values: dict[str, list[str]] = {}
    flag = "the first argument"
    for word in args:
        if word.startswith("-") and not word[1:2].isdigit():
            name, equals, value = word.partition("=")
            flag = name.replace("_", "-")
            values[flag] = [value] if equals else []
        else:
            values.setdefault(flag, []).append(word)
    compared = (flag for flag in values if not kinds.matches(flag, free))
    return {flag: " ".join(values[flag]) or "given" for flag in compared}


def _model(job: Job) -> dict[str, Any]:
    if not job.get("model"):
        raise SkipTest("no model was given")
    return dict(job["model"])


def _environment(job: Job, warm: WarmFolder) -> dict[str, str]:
    """Return the variables that the engine would have."""
    env = {**os.environ, **(job.get("model") or {}).get("env", {})}
    # Without a warm image's hook, the engine is started by seed.py, which sets the variables.
    return env if HOOK in sys.modules else env | warm.manifest["variables"]


def _differences(recorded: Mapping[str, Any], found: Mapping[str, Any], absent: str = "") -> str:
    differing = [
        f"{name} is {found.get(name, absent)}, and was {recorded.get(name, absent)} in the fill"
        for name in sorted({*recorded, *found})
        if recorded.get(name) != found.get(name)
    ]
    return some(differing, _MOST_DIFFERENCES, separator="; ")


_FACTORS: dict[str, Callable[[Job, WarmFolder], str]] = {
    "files": _files,
    "scratch folder": _scratch,
    "GPU": _gpu,
    "installation": _installation,
    "variables": _variables,
    "model's name": _name,
    "model's config": _config,
    "arguments": _arguments,
}
