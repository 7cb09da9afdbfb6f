"""The environment variables of a process that runs a case."""

import os
from pathlib import Path

from probe.job import Job, library_jobs

_CHECKS_WITH_RECIPE_CASES = ("compile", "contract", "jit", "kernels-cpu", "kernels-gpu")


def case_environment(job: Job, folder: Path, *, simulated: bool = False) -> dict[str, str]:
    """Return this process's environment, adjusted for a case that works in `folder`."""
    env = {
        **os.environ,
        **({} if simulated else gpu_variables(job)),
        **link_vendored_copy(job, folder / "copy"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",  # as the runner reads it, in any locale
        "PYTHONUNBUFFERED": "1",
    }
    if simulated:
        env.pop("CUDA_VISIBLE_DEVICES", None)  # it names this host's GPUs, not the simulated ones
    if job["check"] in _CHECKS_WITH_RECIPE_CASES:
        # A case may leave its verdict to an `assert` in any package, or in a Python that it starts.
        # The other checks keep the variable, and so load the library as the image's users will.
        env.pop("PYTHONOPTIMIZE", None)
    if job["check"] == "compile":
        # AITER passes its flags in the order of a set, and a compile's key has them in order.
        env.setdefault("PYTHONHASHSEED", "0")
    if not job.get("ours"):
        # Each case gets a HOME of its own, which would hide what `pip install --user` installed.
        env.setdefault("PYTHONUSERBASE", f"{os.environ.get('HOME', '')}/.local")
    return env


def gpu_variables(job: Job) -> dict[str, str]:
    """Return the variables that select the job's GPU, or hide all GPUs if it has none."""
    gpu = job.get("gpu")
    if not gpu:
        # Some releases of ROCm abort on -1.
        return {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "99"}
    if gpu["variable"] and gpu["variable"] not in os.environ:
        return {gpu["variable"]: gpu["indexes"], "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return {}


def link_vendored_copy(job: Job, folder: Path) -> dict[str, str]:
    """Make an engine's copy of the library importable by the library's own name.

    Creates `folder` with a link to the copy, and returns a PYTHONPATH that starts with it. Does
    nothing if the job tests the installed library.
    """
    copy = job.get("vendored")
    if not copy:
        return {}
    folder.mkdir()
    (folder / job["module"]).symlink_to(copy)
    return {"PYTHONPATH": ":".join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def no_gpu_variables(job: Job, arch: str) -> dict[str, str]:
    """Return the variables that let the job's libraries work for `arch` with no GPU present."""
    env = {"KMATRIX_ARCH": arch}
    for library in library_jobs(job).values():
        if library["arch_variable"]:
            env[library["arch_variable"]] = arch
    if job["check"] == "kernels-cpu":
        env["TRITON_INTERPRET"] = "1"
    if folders := _standin_folders(job):
        env["PATH"] = ":".join([*map(str, folders), os.environ.get("PATH", os.defpath)])
    return env


def standin_names(job: Job) -> list[str]:
    """Return the names of the programs that the job's recipes have stand-ins for."""
    return [path.name for folder in _standin_folders(job) for path in folder.iterdir()]


def _standin_folders(job: Job) -> list[Path]:
    return [recipe / "standins" for recipe in library_jobs(job) if (recipe / "standins").is_dir()]
