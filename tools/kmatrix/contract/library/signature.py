"""Read a function's parameters, and decide whether a call's arguments bind to them."""

import ast
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from kmatrix.contract.uses import CallShape

# The kinds of parameter, named as in `inspect.Parameter`.
POSITIONAL_ONLY = "/"
POSITIONAL_OR_KEYWORD = ""
KEYWORD_ONLY = "="
VAR_POSITIONAL = "*"
VAR_KEYWORD = "**"

# One parameter of a torch schema: all up to a comma that is outside brackets and quotes.
_SCHEMA_PARAMETER = re.compile(r"(?:\([^)]*\)|\[[^]]*]|\"[^\"]*\"|[^,])+")


class Parameter(NamedTuple):
    """One parameter. `default` is the source of its default, or None if it is required."""

    name: str
    kind: str = POSITIONAL_OR_KEYWORD
    default: str | None = None


class Mismatch(NamedTuple):
    """Why a call does not fit a signature."""

    kind: str  # the kind of finding
    message: str  # follows the function's name
    names: tuple[str, ...] = ()  # the keywords or parameters at fault


class Signature(NamedTuple):
    """A function's parameters, and the number of values that it returns."""

    parameters: tuple[Parameter, ...]
    results: tuple[int, ...] = ()  # each length of tuple that it returns; (0,): None; (): unknown

    @classmethod
    def of(cls, rows: Iterable[Any]) -> "Signature":
        """Make a signature from parameters, which may be plain lists from the cache."""
        return cls(tuple(Parameter(*row) for row in rows))

    @property
    def positional(self) -> list[Parameter]:
        """The parameters that can be passed by position."""
        return self._of_kind(POSITIONAL_ONLY, POSITIONAL_OR_KEYWORD)

    def bound(self) -> "Signature":
        """Return the signature without `self` or `cls`."""
        return self._replace(parameters=self.parameters[1:]) if self.positional else self

    def unfilled(self, shape: CallShape) -> list[Parameter]:
        """Return the parameters that a call certainly leaves out."""
        given = {name for name, _ in shape.keywords}
        rest = [] if shape.more_positional else self.positional[len(shape.positional) :]
        return [
            parameter
            for parameter in rest + self._of_kind(KEYWORD_ONLY)
            if parameter.kind == POSITIONAL_ONLY
            or not (parameter.name in given or shape.more_keywords)
        ]

    def mismatch(self, shape: CallShape) -> Mismatch | None:
        """Return the first reason why a call does not fit, or None if it may."""
        keywords = [name for name, _ in shape.keywords]
        accepted = {each.name for each in self._of_kind(POSITIONAL_OR_KEYWORD, KEYWORD_ONLY)}
        unknown = tuple(name for name in keywords if name not in accepted)
        if unknown and not self._of_kind(VAR_KEYWORD):
            return Mismatch("bad-keyword", f"takes no {_listed('keyword', unknown)}", unknown)

        count, most = len(shape.positional), len(self.positional)
        if count > most and not self._of_kind(VAR_POSITIONAL):
            return Mismatch("bad-arity", f"takes at most {most} by position, and gets {count}")

        filled = {each.name for each in self.positional[:count] if each.kind != POSITIONAL_ONLY}
        twice = tuple(name for name in keywords if name in filled)
        if twice:
            message = f"gets two values for {_listed('parameter', twice)}"
            return Mismatch("bad-arity", message, twice)

        lacking = tuple(each.name for each in self.unfilled(shape) if each.default is None)
        if lacking:
            return Mismatch("bad-arity", f"gets no {_listed('argument', lacking)}", lacking)

        return self._unpack_mismatch(shape.unpacked) if shape.unpacked and self.results else None

    def _unpack_mismatch(self, count: int) -> Mismatch | None:
        """Check unpacking the result into `count` names or, if negative, at least so many."""
        if count in self.results or (count < 0 and max(self.results) >= -count):
            return None
        sizes = " or ".join(map(str, self.results))
        returned = "nothing" if self.results == (0,) else f"{sizes} values"
        wanted = f"at least {-count}" if count < 0 else count
        return Mismatch("bad-unpack", f"returns {returned}, where {wanted} are unpacked")

    def _of_kind(self, *kinds: str) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind in kinds]


def from_python(spec: ast.arguments) -> list[Parameter]:
    """Return the parameters of a Python function."""

    def parameter(node: ast.arg, kind: str, default: ast.expr | None = None) -> Parameter:
        return Parameter(node.arg, kind, source(default) if default else None)

    ordered = spec.posonlyargs + spec.args
    defaults = [None] * (len(ordered) - len(spec.defaults)) + [*spec.defaults]
    parameters = []
    for node, default in zip(ordered, defaults, strict=True):
        kind = POSITIONAL_ONLY if node in spec.posonlyargs else POSITIONAL_OR_KEYWORD
        parameters.append(parameter(node, kind, default))
    if spec.vararg:
        parameters.append(parameter(spec.vararg, VAR_POSITIONAL))
    for node, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        parameters.append(parameter(node, KEYWORD_ONLY, default))
    if spec.kwarg:
        parameters.append(parameter(spec.kwarg, VAR_KEYWORD))
    return parameters


def from_schema(arguments: str) -> list[Parameter]:
    """Return the parameters inside a torch schema's brackets, such as `Tensor(a!) x, int n=1`."""
    parameters = []
    kind = POSITIONAL_OR_KEYWORD
    for part in _SCHEMA_PARAMETER.findall(arguments):
        declaration, has_default, default = part.partition("=")
        words = declaration.split()
        if words == ["*"]:
            kind = KEYWORD_ONLY
        elif words:
            parameters.append(Parameter(words[-1], kind, default.strip() if has_default else None))
    return parameters


def source(node: ast.expr) -> str:
    """Return an expression's source, in one spelling however it was formatted."""
    return repr(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def _listed(noun: str, names: tuple[str, ...]) -> str:
    """Return a phrase such as "keywords `a`, `b`"."""
    quoted = ", ".join(f"`{name}`" for name in names)
    return f"{noun}s {quoted}" if len(names) > 1 else f"{noun} {quoted}"
