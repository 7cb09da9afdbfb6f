"""Checks whose cases a recipe writes: the `check_*` functions of one file."""

import ast
from pathlib import Path

from probe import elf, linkage
from probe.child import Context, recipe_module
from probe.runner import ROOT, Case, Runner


def check(runner: Runner) -> list[Case]:
    module = runner.job["check"].replace("-", "_")
    names = [each.name for each in functions(module) if each.name.startswith("check_")]
    archs = runner.job["archs"] if module == "compile" else [None]

    def run(item: tuple[str, str | None]) -> Case:
        name = item[0].removeprefix("check_")
        return runner.run(name, "probe.cases:call", module, item[0], arch=item[1], ahead=True)

    return runner.each(run, [(name, arch) for name in names for arch in archs])


def functions(module: str) -> list[ast.FunctionDef]:
    tree = ast.parse((ROOT / "recipe" / "checks" / f"{module}.py").read_text())
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def call(context: Context, module: str, function: str) -> None:
    made = getattr(recipe_module(module), function)(context)
    if module == "compile":
        if not isinstance(made, bytes | Path):
            raise AssertionError("the case returned no code object")
        code = elf.Elf(made if isinstance(made, bytes) else made.read_bytes()).device_code()
        if not any(elf.is_for(target, context.arch) for target in code):
            found = ", ".join(sorted(code)) or "no GPU"
            raise AssertionError(f"the code object is for {found}, not {context.arch}")
        if isinstance(made, Path):
            linkage.check_symbols(context, made.absolute())
