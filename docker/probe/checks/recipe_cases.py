"""Find and run the cases that a recipe defines: the `check_*` functions of a file in checks/."""

import ast

from probe.child import Context, recipe_module
from probe.job import RECIPE, Case
from probe.runner import Runner


def functions(module: str) -> list[ast.FunctionDef]:
    """Return the top-level functions of a recipe's file, which the supervisor must not import."""
    tree = ast.parse((RECIPE / "checks" / f"{module}.py").read_text())
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def names(module: str) -> list[str]:
    """Return the names of a file's cases, which are its functions' names less `check_`."""
    defined = [function.name for function in functions(module)]
    return [name.removeprefix("check_") for name in defined if name.startswith("check_")]


def run_all(runner: Runner, module: str, target: str = f"{__name__}:call") -> list[Case]:
    """Run every case of a file. A `target` in place of `call` can do more around each."""

    def run(name: str) -> Case:
        return runner.run(name, target, module, name, preimport=True)

    return runner.map(run, names(module))


def call(context: Context, module: str, name: str) -> None:
    """Call one case in this process. What it returns is ignored."""
    call_for_value(context, module, name)


def call_for_value(context: Context, module: str, name: str) -> object:
    """Call one case in this process, and return what it returns."""
    return getattr(recipe_module(module), f"check_{name}")(context)
