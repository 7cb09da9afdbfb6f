"""The table of checks: what each one needs, where it runs, and which code decides its result."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

DeviceKind = Literal["none", "simulated", "real"]


@dataclass(frozen=True)
class Check:
    """One kind of test of an image.

    Attributes:
        needs: Checks that must not have failed, since this one could only repeat their failure.
        reads: Checks whose data this one uses, whether they passed or not.
        scope: Whether it tests one library, or the image as a whole.
        device: What it runs on. Only a pass of a `real` check makes a cell `gpu-verified`.
        also_real: Whether a check on a simulated GPU also runs on a host's real ones.
        timeout: The seconds that one case may take, unless the recipe gives another limit.
        needs_cases: Whether it is skipped for a recipe that has no file of cases for it.
        cases_of: The check whose file of cases it runs, if that is not its own.
        audits: The recipe's file of audits that makes it run even with no file of cases.
        reuses: Whether a build may take its cases and compiles from the store, where all that
            they read is the same as in another image.
        job_keys: The recipe's settings that the probe gets for this check and not for all.
        probe_files: The files of docker/probe that this check runs and some other does not.
            A file that no check lists counts as run by all, so forgetting one is safe.
        host_files: The files of this package that work out its cases.

    In both lists of files, a name that ends in a slash stands for a whole folder.
    """

    name: str
    needs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    scope: Literal["library", "image"] = "library"
    device: DeviceKind = "none"
    also_real: bool = False
    timeout: float = 180.0
    needs_cases: bool = False
    cases_of: str = ""
    audits: str = ""
    reuses: bool = False
    job_keys: tuple[str, ...] = ()
    probe_files: tuple[str, ...] = ()
    host_files: tuple[str, ...] = ()

    @property
    def is_per_device(self) -> bool:
        """Return whether an image has one record of this check for each kind of device."""
        return self.device != "none"

    @property
    def uses_real_gpus(self) -> bool:
        """Return whether it runs on each kind of GPU that a host has."""
        return self.device == "real" or self.also_real

    @property
    def prerequisites(self) -> frozenset[str]:
        """Return the checks that must run before this one, directly or through others."""
        direct = frozenset((*self.needs, *self.reads))
        return direct.union(*(CHECKS[name].prerequisites for name in direct))


JIT, ENGINE, SERVE, WARM, KERNELS_GPU = "jit", "engine", "serve", "warm", "kernels-gpu"

SERVING_CHECKS = (SERVE, WARM)  # those that serve a model

_RECIPE_CASES = (
    "checks/recipe_cases.py",
    "checks/case_listing.py",
    "checks/case_source.py",
    "checks/wrappers.py",
)
_SIMULATION = ("simulator.py", "simulation/")
_REUSE = (
    "reuse/",
    "compilers/__init__.py",
    "compilers/host_store.py",
    "compilers/relay.py",
    "compilers/listener.py",
)
_SERVING = ("serve/", "compilers/", "vendored.py", *_SIMULATION)
_TABLE = (
    Check(
        "identity",
        job_keys=("scratch",),
        probe_files=("checks/identity.py", "inventory.py"),
        host_files=("verify/procedures.py", "verify/identity.py", "images/inventory.py"),
    ),
    Check("linkage", reuses=True, probe_files=("checks/linkage.py", "inventory.py", *_REUSE)),
    Check(
        "imports",
        needs=("identity", "linkage"),
        job_keys=("core", "copies", "caches"),
        probe_files=("checks/imports.py", "checks/owned.py", "checks/other_user.py", "vendored.py"),
        host_files=("verify/procedures.py",),
    ),
    Check(
        "compile",
        needs=("imports",),
        timeout=900.0,
        needs_cases=True,
        audits="checks/audit.py",
        reuses=True,
        probe_files=(
            "checks/compile.py",
            "reuse/",
            "compilers/",
            *_RECIPE_CASES,
            "checks/audits.py",
            "checks/linkage.py",
            "inventory.py",
            "checks/simulated_cases.py",
            *_SIMULATION,
        ),
    ),
    Check(
        "contract",
        reads=("identity", "imports"),
        reuses=True,
        probe_files=("checks/audits.py", *_RECIPE_CASES, *_REUSE),
        host_files=(
            "verify/procedures.py",
            "verify/contract.py",
            "records/findings.py",
            "contract/",
        ),
    ),
    Check(
        "kernels-cpu",
        needs=("imports",),
        timeout=300.0,
        needs_cases=True,
        reuses=True,
        probe_files=("checks/kernels_cpu.py", *_RECIPE_CASES, *_REUSE),
    ),
    Check(
        JIT,
        needs=("compile",),
        device="simulated",
        timeout=900.0,
        needs_cases=True,
        cases_of=KERNELS_GPU,
        reuses=True,
        job_keys=("caches",),
        probe_files=(
            "checks/jit.py",
            "reuse/",
            "compilers/",
            "gpu/",
            *_RECIPE_CASES,
            "caches.py",
            "checks/simulated_cases.py",
            *_SIMULATION,
        ),
    ),
    Check(
        ENGINE,
        needs=("imports",),
        scope="image",
        timeout=600.0,
        probe_files=("checks/engine.py", "checks/engine_imports.py", "vendored.py"),
    ),
    # Its weights are dummies and it compares no number, so even on a real GPU it does not make
    # a cell `gpu-verified`. The engine's `patience` is the limit of each phase.
    Check(
        SERVE,
        needs=(ENGINE,),
        scope="image",
        device="simulated",
        also_real=True,
        timeout=900.0,
        probe_files=_SERVING,
    ),
    # It does not need `serve`, which would compile everything once more.
    Check(
        WARM,
        needs=(ENGINE,),
        scope="image",
        device="simulated",
        also_real=True,
        timeout=900.0,
        probe_files=("warm/", *_SERVING),
    ),
    Check(
        KERNELS_GPU,
        needs=("imports",),
        device="real",
        timeout=300.0,
        needs_cases=True,
        job_keys=("caches",),
        probe_files=("gpu/", *_RECIPE_CASES, "caches.py"),
    ),
)

# By name, in the order in which they run. A check stands after its prerequisites.
CHECKS = {check.name: check for check in _TABLE}
CHECK_ORDER = tuple(CHECKS)


def blocked_checks(failed: Collection[str]) -> dict[str, str]:
    """Return the checks that these failures keep from running, each with the one to blame."""
    blocked: dict[str, str] = {}
    for check in CHECKS.values():
        for need in check.needs:
            if need in blocked or need in failed:
                blocked.setdefault(check.name, blocked.get(need, need))
    return blocked
