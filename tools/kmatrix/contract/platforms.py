"""Work out which imports of a module can run on a platform, from the tests around them.

A test such as `is_rocm()` evaluates to True, False or None (unknown). `platforms.toml` lists each
platform's packages and the words that such tests use.
"""

import ast
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kmatrix.contract.outline import Definition, Unit, dotted, first_line, imported_module
from kmatrix.errors import InputError

_PREDICATE_NAME = re.compile(
    r"(^|_)(has|have|is|use|on|enabled?|supports?)_|_(available|supported|enabled|installed)$"
)
_DIFFERS = (ast.IsNot, ast.NotEq)
_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class Platform:
    """What is known of one platform: the packages that it lacks, and what tests say on it."""

    def __init__(self, name: str) -> None:
        table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
        if name not in table or name == "other":
            raise InputError(f"unknown platform {name!r}", hint="choose cuda or rocm")
        others = [entry for key, entry in table.items() if key != name]
        self.name = name
        self.foreign = {package for entry in others for package in entry["packages"]}
        # For each word, whether a test such as `is_WORD()` is true on this platform.
        self._tests = {word: key == name for key, entry in table.items() for word in entry["tests"]}
        words = self.foreign.union(*(entry["helpers"] for entry in others))
        self._foreign_helper = re.compile(
            rf"(^|_)({'|'.join(sorted(words - {*self._tests}))})(_|$)"
        )
        # Much that is named `cuda` serves ROCm too. An underscore is allowed anywhere in a word,
        # because `FlashInfer` becomes `flash_infer`.
        theirs = (words | {word for word, ours in self._tests.items() if not ours}) - {"cuda"}
        loose = ("_?".join(word.replace("_", "")) for word in sorted(theirs))
        self._foreign_name = re.compile(rf"(^|_)({'|'.join(loose)})(_|$)")
        self._foreign_methods = {
            f"forward_{word}" for word, ours in self._tests.items() if not ours
        }
        self._foreign_methods.discard("forward_cuda")  # other platforms' methods default to it

    def answer(self, name: str) -> bool | None:
        """Return the value here of a function or flag of this name, or None if it is unknown."""
        name = name.lower().lstrip("_")
        if name == "type_checking":
            return False
        word = re.sub(r"^is_|_(supported|platform)$", "", name)
        if word != name and word in self._tests:
            return self._tests[word]
        return False if _PREDICATE_NAME.search(name) and self._foreign_helper.search(name) else None

    def may_enter(self, module: str) -> bool:
        """Return whether a module may be an entry point on this platform.

        One under a name like `nvidia` or `xpu` is loaded by that platform alone.
        """
        return all(self._tests.get(part, True) for part in module.split("."))

    def is_named_for_another(self, name: str) -> bool:
        """Return whether a dotted name has another platform's word in it, like `FlashInfer`."""
        words = re.sub(r"\.|(?<=[a-z\d])(?=[A-Z])", "_", name).lower()
        return bool(self._foreign_name.search(words))

    def runs(self, function: str) -> bool:
        """Return False for a method that only another platform calls, like `forward_xpu`."""
        return function not in self._foreign_methods


class Import(NamedTuple):
    """One imported name, and the circumstances of its import."""

    target: str  # `a.b.c` for `from a.b import c`, whether `c` is a module or not
    line: int
    scope: str  # the dotted name of the function or class around it
    lazy: bool  # it is inside a function
    guarded: bool  # this platform skips it, or survives its failure


class ImportReader:
    """Lists the imports of one module."""

    _sought = "import"  # definitions without this text are not parsed

    def __init__(self, platform: Platform, package: str) -> None:
        self._platform = platform
        self._package = package
        self._flags: dict[str, bool | None] = {}
        self._functions: dict[str, Unit] = {}
        self._found: list[Import] = []

    def read(self, module: Unit) -> list[Import]:
        self._functions = {unit.name: unit for unit in module.children.values()}
        self._unit(module, lazy=False, guarded=False)
        return self._found

    def _unit(self, unit: Unit, *, lazy: bool, guarded: bool) -> None:
        """Record the imports of a definition, and then those of its children."""
        later: list[tuple[Unit, bool]] = []
        flags = dict(self._flags)
        for node, is_guarded in self._statements(unit.node.body, guarded):
            if not isinstance(node, Definition):
                self._note(node, unit, lazy, is_guarded)
            elif child := unit.children.get(first_line(node)):
                # Children wait until all the flags that they may test have been assigned.
                later.append((child, is_guarded or not self._platform.runs(child.name)))
            else:
                for inner, inner_guarded in self._nested(node, is_guarded):
                    self._note(inner, unit, lazy=True, guarded=inner_guarded)
        for child, is_guarded in later:
            if self._sought in child.text:
                self._unit(child, lazy=lazy or child.kind == "def", guarded=is_guarded)
        self._flags = flags

    def _nested(self, node: Definition, guarded: bool) -> Iterator[tuple[ast.stmt, bool]]:
        """Yield the simple statements of a nested definition, at any depth."""
        for inner, inner_guarded in self._statements(node.body, guarded):
            if isinstance(inner, Definition):
                yield from self._nested(inner, inner_guarded)
            else:
                yield inner, inner_guarded

    def _note(self, node: ast.stmt, unit: Unit, lazy: bool, guarded: bool) -> None:
        """Record what a statement imports, including by `import_module("name")`."""
        targets = []
        call = getattr(node, "value", None)
        if isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = imported_module(node, self._package)
            targets = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(call, ast.Call) and dotted(call.func).endswith("import_module"):
            targets = [str(name.value) for name in call.args[:1] if isinstance(name, ast.Constant)]
        self._found += [
            Import(target, node.lineno, unit.scope, lazy, guarded) for target in targets
        ]

    def _statements(self, body: list[ast.stmt], guarded: bool) -> Iterator[tuple[ast.stmt, bool]]:
        """Yield each simple statement or definition, and whether it is guarded on this platform."""
        for node in body:
            if isinstance(node, ast.If):
                answer = self._test(node.test)
                yield from self._statements(node.body, guarded or answer is False)
                yield from self._statements(node.orelse, guarded or answer is True)
            elif hasattr(node, "body") and not isinstance(node, Definition):
                yield from self._statements(node.body, guarded or _survives(node))
                for part in getattr(node, "handlers", []):
                    yield from self._statements(part.body, guarded)
                yield from self._statements(getattr(node, "orelse", []), guarded or _survives(node))
                yield from self._statements(getattr(node, "finalbody", []), guarded)
            elif isinstance(node, ast.Match):
                for case in node.cases:
                    yield from self._statements(case.body, guarded)
            else:
                if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not guarded:
                    name = dotted(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                    answer = self._test(node.value)
                    # A flag that is assigned different values becomes unknown.
                    self._flags[name] = answer if self._flags.get(name, answer) == answer else None
                yield node, guarded
            guarded = guarded or self._leaves(node)

    def _leaves(self, node: ast.stmt) -> bool:
        """Return whether this platform never gets past a statement."""
        if isinstance(node, ast.If):
            answer = self._test(node.test)
            taken = []
            if answer is not False:
                taken.append(node.body)
            if answer is not True:
                taken.append(node.orelse)
            return all(any(map(self._leaves, branch)) for branch in taken)
        if isinstance(node, ast.Assert):
            return self._test(node.test) is False
        return isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break)

    def _test(self, node: ast.expr, depth: int = 0) -> bool | None:
        """Evaluate a test on this platform. Return None if its value is unknown."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            answer = self._test(node.operand, depth)
            return None if answer is None else not answer
        if isinstance(node, ast.BoolOp):
            answers = {self._test(value, depth) for value in node.values}
            decisive = isinstance(node.op, ast.Or)  # one True decides an `or`, one False an `and`
            if decisive in answers:
                return decisive
            return None if None in answers else not decisive
        if isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]) == "None":
            answer = self._test(node.left, depth)
            return answer if answer is None or type(node.ops[0]) in _DIFFERS else not answer
        if isinstance(node, ast.Call):
            return self._call(node, depth)
        name = dotted(node)
        if version := re.fullmatch(r"torch\.version\.(cuda|hip)", name):
            return self._platform.answer(f"is_{version[1]}")
        known = self._flags.get(name)
        # `tensor.is_cuda` is true on ROCm too.
        if known is not None or not name or name.endswith(".is_cuda"):
            return known
        return self._platform.answer(name.rpartition(".")[2])

    def _call(self, node: ast.Call, depth: int) -> bool | None:
        """Evaluate a call by its name or, for a function of this module, by its body."""
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if node.args and re.search(r"find_spec|has_module|package_available", name):
            asked = str(getattr(node.args[0], "value", "")).partition(".")[0]
            return False if asked in self._platform.foreign else None
        answer, helper = self._platform.answer(name), self._functions.get(dotted(node.func))
        if answer is None and helper and helper.kind == "def" and depth < 2:
            return self._result(helper, depth + 1)
        return answer

    def _result(self, helper: Unit, depth: int) -> bool | None:
        """Evaluate a function of this module from its first statements, if they decide it."""
        for node in helper.node.body:
            if isinstance(node, ast.Return) and node.value:
                return self._test(node.value, depth)
            if isinstance(node, ast.If) and ast.unparse(node.body[-1]) == "return False":
                if self._test(node.test, depth):
                    return False
            elif hasattr(node, "body"):
                break
        return None


class MentionReader(ImportReader):
    """Lists the statements that refer to one function, as imports with it as their `target`."""

    def __init__(self, platform: Platform, function: str) -> None:
        super().__init__(platform, "")
        self._sought = function

    def _note(self, node: ast.stmt, unit: Unit, lazy: bool, guarded: bool) -> None:
        parts = list(ast.walk(node))
        if any(isinstance(part, ast.Name) and part.id == self._sought for part in parts):
            tests = (part.test for part in parts if isinstance(part, ast.IfExp))
            guarded = guarded or any(self._test(test) is not None for test in tests)
            self._found.append(Import(self._sought, node.lineno, unit.scope, lazy, guarded))

    def _test(self, node: ast.expr, depth: int = 0) -> bool | None:
        """Evaluate a test, also taking `backend == "flashinfer"` and the like as false."""
        answer = super()._test(node, depth)
        if answer is None and not isinstance(node, ast.UnaryOp | ast.BoolOp):
            text = ast.unparse(node)
            if self._platform.is_named_for_another(re.sub(r"\W", ".", text)):
                return bool(re.search(r"!=|\bnot\b", text))
        return answer


def _survives(node: ast.stmt) -> bool:
    """Return whether a `try` or a `with` swallows a failed import."""
    if isinstance(node, ast.With):
        managers = [item.context_expr for item in node.items]
        return any(
            isinstance(manager, ast.Call)
            and dotted(manager.func).endswith("suppress")
            and _CATCH_IMPORT_ERRORS.intersection(map(dotted, manager.args))
            for manager in managers
        )
    for handler in getattr(node, "handlers", []):
        caught = getattr(handler.type, "elts", [handler.type]) if handler.type else []
        if not caught or _CATCH_IMPORT_ERRORS.intersection(map(dotted, caught)):
            return not isinstance(handler.body[-1], ast.Raise)
    return False
