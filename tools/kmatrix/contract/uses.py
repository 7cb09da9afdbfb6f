"""What an engine asks of a library, whichever commit that is.

A *path* names something in the library: `aiter.ops.mha:flash_attn.x`. What stands before the
colon is imported and what follows is looked up; the step `()` makes an instance of a class.
"""

from typing import Any, NamedTuple

from kmatrix.contract.conditions import Cond, from_json
from kmatrix.contract.model import Finding, Unresolved

INSTANCE = "()"
TORCH_OPS = "torch.ops."


class Shape(NamedTuple):
    """The arguments of a call, as far as they are known."""

    positional: tuple[str, ...]  # each argument's own name, or ""
    keywords: tuple[tuple[str, Cond], ...]  # each with the condition under which it is passed
    more_positional: bool = False
    more_keywords: bool = False
    inherited: tuple[str, ...] = ()  # keywords that a wrapper adds, reported at the wrapper
    optional: tuple[str, ...] = ()  # keywords that a branch adds, which may be for another callee
    deferred: bool = False  # a `partial`, which fails later, outside any `try` around it
    unpacked: int = 0  # how many names its result is assigned to; negative: at least so many
    sole: bool = False  # the callee is the library's or `None`, so the engine has no fallback


class Use(NamedTuple):
    """`kind` is import, spec (`find_spec`), attribute, probe (`hasattr` and the like) or call."""

    kind: str
    path: str
    file: str
    line: int
    when: Cond  # the line is reached
    given: Cond  # the expression is this path, and not another
    rescued: dict[str, Cond]  # by fault (see `LIBRARY_FAULTS`): the engine carries on
    shared: bool = False  # on other paths the same name means something else
    shape: Shape | None = None
    in_branch: bool = False  # under an `if` in a function


class Mirror(NamedTuple):
    """An enum of integers in the engine, which may be a copy of one in the library."""

    name: str
    file: str
    members: tuple[tuple[str, int, int], ...]  # name, value, line
    words: tuple[str, ...]  # of its source, comments included


class Usage(NamedTuple):
    uses: list[Use]
    unresolved: list[Unresolved]
    mirrors: list[Mirror]
    strays: list[Finding]  # names that the engine asks of its own wrapper in vain

    @classmethod
    def from_json(cls, data: Any) -> "Usage":
        uses, unresolved, mirrors, strays = data
        return cls(
            [_use(*row) for row in uses],
            [Unresolved(*row) for row in unresolved],
            [Mirror(a, b, tuple(map(tuple, c)), tuple(d)) for a, b, c, d in mirrors],
            [Finding(*row[:6]) for row in strays],
        )


def _use(kind: str, path: str, file: str, line: int, *rest: Any) -> Use:
    when, given, rescued, shared, shape, in_branch = rest
    if shape:
        fields = [shape[0], [(name, from_json(cond)) for name, cond in shape[1]], *shape[2:]]
        shape = Shape._make(tuple(each) if type(each) is list else each for each in fields)
    rescued = {fault: from_json(cond) for fault, cond in rescued.items()}
    return Use(
        kind, path, file, line, from_json(when), from_json(given), rescued, shared, shape, in_branch
    )


def step(path: str, name: str) -> str:
    return f"{path}.{name}" if ":" in path else f"{path}:{name}"


def split(path: str) -> tuple[str, list[str]]:
    module, _, names = path.partition(":")
    return module, names.split(".") if names else []


def symbol(path: str) -> str:
    """The path as a user would write it."""
    return path.replace(":", ".").replace(f".{INSTANCE}", "")


def exists(path: str) -> bool | str:
    """The fact that a path is there. The package itself always is."""
    return f"+{path}" if ":" in path or "." in path.removeprefix(TORCH_OPS) else True


def takes(path: str, keyword: str) -> str:
    """The fact that a function has this parameter."""
    return f"+{path}?{keyword}"


def binds(path: str, shape: Shape) -> str:
    """The fact that a function accepts these arguments."""
    more = int(shape.more_positional or shape.more_keywords)
    words = [str(len(shape.positional)), str(more), *(name for name, _ in shape.keywords)]
    return f"+{path}!{' '.join(words)}"


def shape_in(fact: str) -> Shape:
    """The arguments in the part of a `binds` fact that follows its `!`."""
    count, more, *keywords = fact.split(" ")
    named = tuple((name, True) for name in keywords)
    return Shape(("",) * int(count), named, more == "1", more == "1")
