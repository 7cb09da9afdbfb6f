"""Parameters, and whether a call's arguments bind to them."""

import ast
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from kmatrix.contract.uses import CallShape

POSITIONAL, EITHER, KEYWORD, STAR, STARS = "/", "", "=", "*", "**"


class Parameter(NamedTuple):
    name: str
    kind: str = EITHER
    default: str | None = None


class Mismatch(NamedTuple):
    kind: str
    message: str
    names: tuple[str, ...] = ()


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    results: tuple[int, ...] = ()  # how many values each `return` gives, if all of them show that

    @classmethod
    def of(cls, rows: Iterable[Any]) -> "Signature":
        return cls(tuple(Parameter(*row) for row in rows))

    def of_kind(self, *kinds: str) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind in kinds]

    @property
    def positional(self) -> list[Parameter]:
        return self.of_kind(POSITIONAL, EITHER)

    def bound(self) -> "Signature":
        """Without `self`."""
        return self._replace(parameters=self.parameters[1:]) if self.positional else self

    def unfilled(self, shape: CallShape) -> list[Parameter]:
        """The parameters that a call certainly leaves out."""
        given = {name for name, _ in shape.keywords}
        rest = [] if shape.more_positional else self.positional[len(shape.positional) :]
        return [
            parameter
            for parameter in rest + self.of_kind(KEYWORD)
            if parameter.kind == POSITIONAL or not (parameter.name in given or shape.more_keywords)
        ]

    def mismatch(self, shape: CallShape) -> Mismatch | None:
        named = {parameter.name for parameter in self.of_kind(EITHER, KEYWORD)}
        unknown = tuple(name for name, _ in shape.keywords if name not in named)
        if unknown and not self.of_kind(STARS):
            return Mismatch("bad-keyword", f"takes no {listed('keyword', unknown)}", unknown)
        count, most = len(shape.positional), len(self.positional)
        if count > most and not self.of_kind(STAR):
            return Mismatch("bad-arity", f"takes at most {most} by position, and gets {count}")
        filled = {p.name for p in self.positional[:count] if p.kind == EITHER}
        if twice := tuple(name for name, _ in shape.keywords if name in filled):
            return Mismatch("bad-arity", f"gets two values for {listed('parameter', twice)}", twice)
        if lacking := tuple(p.name for p in self.unfilled(shape) if p.default is None):
            return Mismatch("bad-arity", f"gets no {listed('argument', lacking)}", lacking)
        return self._unpack_mismatch(shape.unpacked) if shape.unpacked and self.results else None

    def _unpack_mismatch(self, names: int) -> Mismatch | None:
        if names in self.results or (names < 0 and max(self.results) >= -names):
            return None
        given = " or ".join(map(str, self.results))
        given = "nothing" if given == "0" else f"{given} values"
        taken = f"at least {-names}" if names < 0 else names
        return Mismatch("bad-unpack", f"returns {given}, where {taken} are unpacked")


def listed(noun: str, names: tuple[str, ...]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(f'`{name}`' for name in names)}"


def from_python(spec: ast.arguments) -> list[Parameter]:
    ordered = [(a, POSITIONAL) for a in spec.posonlyargs] + [(a, EITHER) for a in spec.args]
    defaults = [None] * (len(ordered) - len(spec.defaults)) + [*spec.defaults]
    rows = [(a, kind, d) for (a, kind), d in zip(ordered, defaults, strict=True)]
    rows += [(spec.vararg, STAR, None)] if spec.vararg else []
    rows += [(a, KEYWORD, d) for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    rows += [(spec.kwarg, STARS, None)] if spec.kwarg else []
    return [Parameter(a.arg, kind, source(d) if d else None) for a, kind, d in rows]


def from_schema(arguments: str) -> list[Parameter]:
    """The parameters between the brackets of a torch schema, such as `Tensor(a!) x, int n=1`."""
    parameters, kind = [], EITHER
    for part in re.findall(r"(?:\([^)]*\)|\[[^]]*]|\"[^\"]*\"|[^,])+", arguments):
        declared, has_default, default = part.partition("=")
        if declared.strip() == "*":
            kind = KEYWORD
        elif words := declared.split():
            parameters.append(Parameter(words[-1], kind, default.strip() if has_default else None))
    return parameters


def source(node: ast.expr) -> str:
    return repr(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
