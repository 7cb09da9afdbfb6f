"""The `compile` check: each of the recipe's cases makes a code object for each arch."""

from pathlib import Path

from probe import elf
from probe.checks import audits, linkage, recipe_cases
from probe.child import Context
from probe.job import Case
from probe.runner import Runner


def check(runner: Runner) -> list[Case]:
    """Run the cases of checks/compile.py and the audits of checks/audit.py, side by side."""

    def run(name: str, arch: str) -> list[Case]:
        return [runner.run(name, f"{__name__}:compile_case", name, arch=arch, preimport=True)]

    compiles = recipe_cases.tasks(runner, "compile", run)
    results = runner.map(lambda task: task(), compiles + audits.tasks(runner, "audit"))
    compiled = [case for result in results[: len(compiles)] for case in result]
    audited = [case for result in results[len(compiles) :] for case in result]
    if not compiles:
        reason = "the recipe has no such file, and audits alone do not pass the check"
        compiled = [{"name": "checks/compile.py", "status": "skipped", "reason": reason}]
    # Where nothing compiled, an audit that passed must not make the check pass.
    working = {case["arch"] for case in compiled if case["status"] == "passed"}
    return compiled + [c for c in audited if c["status"] != "passed" or c["arch"] in working]


def compile_case(context: Context, name: str) -> None:
    """Call one case, and raise unless it returns a code object for the context's arch."""
    code = recipe_cases.call_for_value(context, "compile", name)
    if not isinstance(code, bytes | Path):
        raise AssertionError("the case returned no code object")
    targets = elf.Elf(code if isinstance(code, bytes) else code.read_bytes()).device_code()
    if not any(elf.is_for(target, context.arch) for target in targets):
        found = ", ".join(sorted(targets)) or "no GPU"
        raise AssertionError(f"the code object is for {found}, not {context.arch}")
    if isinstance(code, Path):
        linkage.check_symbols(context, code.absolute())
