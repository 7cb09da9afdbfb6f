"""The `compile` check: each of the recipe's cases makes a code object for each arch."""

from functools import partial
from pathlib import Path

from probe import elf
from probe.checks import audits, linkage, recipe_cases, simulated_cases
from probe.child import Context
from probe.compilers.service import pooling
from probe.job import Case
from probe.runner import Runner


def check(runner: Runner) -> list[Case]:
    """Run the cases of checks/compile.py and the audits of checks/audit.py, side by side."""

    def run(name: str, arch: str) -> list[Case]:
        target = f"{__name__}:compile_case"
        return [runner.run_or_reuse(name, target, name, arch=arch, preimport=True)]

    with pooling(runner):
        compiles = recipe_cases.tasks(runner, "compile", run, partial(_run_simulated, runner))
        results = runner.map(lambda task: task(), compiles + audits.tasks(runner, "audit"))
    compiled = [case for result in results[: len(compiles)] for case in result]
    audited = [case for result in results[len(compiles) :] for case in result]
    if not compiles:
        reason = "the recipe has no such file, and audits alone do not pass the check"
        compiled = [{"name": "checks/compile.py", "status": "skipped", "reason": reason}]
    # Where nothing compiled, an audit that passed must not make the check pass.
    working = {case["arch"] for case in compiled if case["status"] == "passed"}
    return compiled + [c for c in audited if c["status"] != "passed" or c["arch"] in working]


def _run_simulated(runner: Runner, name: str, arch: str) -> list[Case]:
    """Run one case on a simulated GPU of its arch, so that it can use the library's own JIT."""
    profile = runner.job.get("profiles", {}).get(arch)
    if not profile:
        reason = f"there is no profile of a GPU for {arch} to simulate; see `kmatrix devices`"
        return [{"name": name, "arch": arch, "status": "skipped", "reason": reason}]
    case = runner.run_or_reuse(
        name, f"{__name__}:compile_simulated", name, arch=arch, simulate=True
    )
    if "value" in case:
        runner.notes.add(f"ran the JIT for {arch} on a simulated {profile['profile']}")
    return [case | case.get("value", {})]


def compile_simulated(context: Context, name: str) -> Case:
    """Call one case on the simulated GPU, and return its result."""
    call = partial(compile_case, context, name, is_simulated=True)
    return simulated_cases.run_each(context, {name: call})[0]


def compile_case(context: Context, name: str, *, is_simulated: bool = False) -> None:
    """Call one case, and raise unless it returns a code object for the context's arch."""
    code = recipe_cases.call_for_value(context, "compile", name)
    if not isinstance(code, bytes | Path):
        raise AssertionError("the case returned no code object")
    targets = elf.Elf(code if isinstance(code, bytes) else code.read_bytes()).device_code()
    # A JIT that sees the GPU may choose its whole family, as sm_100f is for sm_103.
    fits = elf.runs_on if is_simulated else elf.is_for
    if not any(fits(target, context.arch) for target in targets):
        found = ", ".join(sorted(targets)) or "no GPU"
        raise AssertionError(f"the code object is for {found}, not {context.arch}")
    if isinstance(code, Path):
        linkage.check_symbols(context, code.absolute())
