"""An engine's uses of a library, and one library file's uses of the rest of it."""

import ast
import re
from collections.abc import Callable, Iterator

from kmatrix.contract.conditions import facts
from kmatrix.contract.engine.callers import ALWAYS, Callers, Reach, within
from kmatrix.contract.engine.index import EngineIndex
from kmatrix.contract.engine.program import LIBRARY_FAULTS, Program, WalkResult
from kmatrix.contract.engine.walker import walk
from kmatrix.contract.engine.wrappers import Wrappers
from kmatrix.contract.layout import Package
from kmatrix.contract.model import Unresolved
from kmatrix.contract.outline import Unit, UnreadableError, dotted
from kmatrix.contract.uses import EnumCopy, Usage, Use, symbol

_DYNAMIC_IMPORT = re.compile(r"import_module|find_spec|__import__")
_LOADER = re.compile(r"(?i:import|module|load|lazy|spec|package|getattr)\w*\((?:[^)]|\(\))*$")
_INT_ENUM = re.compile(r"class \w+\([^)]*Enum\b")


def read_engine(engine: Package, library: str) -> Usage:
    index = EngineIndex(engine, library)
    program = Program(library, index, walk)
    _seed(program, index)
    program.run_queue()
    reaches = _reaches(program, index)
    patched = {symbol(path) for walked in program.walked.values() for path in walked.patched}
    answered = set(_tested_names(program))
    uses: dict[str, Use] = {}
    for unit, walked in program.walked.items():
        for use in _with_outer_guards(walked, reaches.get(unit, ALWAYS)):
            name = symbol(use.path)
            if use.shape and name in answered:
                use = use._replace(shape=use.shape._replace(sole=False))  # noqa: PLW2901
            reads_original = use.line < walked.patched.get(use.path, 0)
            if use.kind == "import" or reads_original or name not in patched:
                uses[repr(use)] = use
            elif use.shape:
                entry = Unresolved(use.file, use.line, name, "the engine replaces this function")
                program.unresolved.append(entry)
    enum_copies = [
        m for module in index.with_int_enums for m in _enum_copies(program, index, module)
    ]
    unresolved = [entry for walked in program.walked.values() for entry in walked.unresolved]
    unresolved += [
        e for u, w in program.walked.items() if u not in program.inlined for e in w.asked
    ]
    wrapper_findings = list(Wrappers(program, index).wrapper_findings())
    return Usage(
        list(uses.values()),
        sorted({*unresolved, *program.unresolved}),
        enum_copies,
        wrapper_findings,
    )


class OwnUses:
    """Reads one file of the library, a definition at a time."""

    def __init__(self, library: str, module: Unit, file: str) -> None:
        self._program = Program(library, None, walk)
        self._program.add(module, file)

    def of(self, unit: Unit) -> tuple[Usage, list[str]]:
        """What a definition uses, and the paths that it only mentions."""
        parts = [unit, *unit.children.values()] if unit.kind == "class" else [unit]
        walks = [self._program.ensure(part) for part in parts]
        patched = {path for walked in walks for path in walked.patched}
        uses = [
            use for w in walks for use in _with_outer_guards(w, ALWAYS) if use.path not in patched
        ]
        unreadable = [entry for w in walks for entry in w.unresolved if not entry.symbol]
        mentioned = sorted({path for walked in walks for path in walked.mentioned})
        return Usage(uses, unreadable, [], []), mentioned


def _seed(program: Program, index: EngineIndex) -> None:
    """Queue the definitions that name the library itself."""
    word = re.escape(program.library)
    # Each pattern starts with the word, which the regex engine can search for quickly.
    direct = re.compile(
        rf"{word}(?:(?<=import {word})|(?<=from {word})|(?<=ops\.{word})|(?<=, {word})(?=[\s,.])"
        rf"|(?<=[\"']{word})(?=\.))\b"
    )
    quoted = re.compile(rf"{word}(?<=[\"']{word})[\"']")

    def is_loaded_by_name(text: str) -> bool:
        return any(_LOADER.search(text, m.start() - 150, m.start()) for m in quoted.finditer(text))

    for name, data in index.relevant.items():
        text = data.decode(errors="replace")
        tests: list[Callable[[str], object]] = [direct.search]
        if quoted.search(text):
            tests += [_DYNAMIC_IMPORT.search, is_loaded_by_name]
        if any(test(text) for test in tests) and (module := program.open(name)):
            for unit in (unit for test in tests for unit in program.matching(module, test)):
                if unit not in program.walked:
                    program.enqueue(unit)


def _tested_names(program: Program) -> Iterator[str]:
    """Names whose presence a flag or a function tells, by which any code may choose a fallback."""
    for walked in program.walked.values():
        for value in walked.writes.values():
            yield from (symbol(fact[1:]) for fact in facts(value.get(True, False)))


def _reaches(program: Program, index: EngineIndex) -> dict[Unit, Reach]:
    """What protects each function that uses the library, beyond its own text."""
    callers = Callers(program, index)
    return {
        unit: callers.reach(unit)
        for unit, walked in list(program.walked.items())
        if any(use.kind != "feature-test" for use, _ in walked.uses)
    }


def _with_outer_guards(walked: WalkResult, outer: Reach) -> Iterator[Use]:
    for use, catches in walked.uses:
        when, survives = within(use.when, catches, outer)
        faults = () if not survives or (use.shape and use.shape.deferred) else LIBRARY_FAULTS
        yield use._replace(when=when, survives={f: survives[f] for f in faults if f in survives})


def _enum_copies(program: Program, index: EngineIndex, name: str) -> Iterator[EnumCopy]:
    data = index.read(name)
    if not _INT_ENUM.search(data.decode(errors="replace")):
        return
    try:
        module = program.modules.get(name) or Unit.of_module(name, data)
        for unit in program.matching(module, _INT_ENUM.search):
            if isinstance(unit.node, ast.ClassDef) and (members := _members(unit.node)):
                words = sorted(set(re.findall(r"[A-Za-z_]\w+", unit.text)))
                yield EnumCopy(unit.name, index.files[name], members, tuple(words))
    except UnreadableError:
        return  # reported already, if the file names the library


def _members(node: ast.ClassDef) -> tuple[tuple[str, int, int], ...]:
    if not any(dotted(base).endswith("Enum") for base in node.bases):
        return ()
    members = []
    for statement in node.body:
        if isinstance(statement, ast.Assign) and (name := dotted(statement.targets[0])):
            text = ast.unparse(statement.value)
            if re.fullmatch(r"-?\d+", text):
                members.append((name, int(text), statement.lineno))
            elif members and text.endswith("auto()"):
                members.append((name, members[-1][1] + 1, statement.lineno))
    return tuple(members)
