"""Describe what an engine uses of a library, independently of the library's version.

A *use* is one import, attribute lookup or call in the engine that reaches the library.

A *path* names what is used, as an entry point does: in `aiter.ops.mha:flash_attn.x`, the part
before the colon is imported and the rest is looked up. The step `()` makes an instance of a class.

A *fact* is a statement that is true or false of one version of the library, kept as a string.
`exists`, `takes`, `binds`, `released` and `installed_as` make them, and `conditions` combines them.

A *fault* is the kind of exception that a failing use raises: "module" (ModuleNotFoundError),
"name" (ImportError), "attribute" (AttributeError), "call" (TypeError) or "value" (ValueError).
"""

import re
from typing import Any, NamedTuple

from kmatrix.contract.conditions import Condition, from_json
from kmatrix.contract.model import Finding, Place, Unresolved

INSTANCE = "()"
TORCH_OPS = "torch.ops."
# The fact that the engine runs on another platform than the one that it was read for.
ELSEWHERE = "+@elsewhere"
# What else the variable of a use may hold, where branches that chose its value were merged.
OWN_RIVAL = "another part of the library"
FOREIGN_RIVAL = "an object from elsewhere"


class CallShape(NamedTuple):
    """The arguments of a call, and what is done with its result, as far as they are known."""

    positional: tuple[str, ...]  # the name of each argument's variable, or ""
    keywords: tuple[tuple[str, Condition], ...]  # each with the condition under which it is passed
    more_positional: bool = False  # there may be others, as with an unknown `*args`
    more_keywords: bool = False  # there may be others, as with an unknown `**kwargs`
    inherited: tuple[str, ...] = ()  # keywords that a wrapper adds, reported at the wrapper
    optional: tuple[str, ...] = ()  # keywords that a branch adds, perhaps for another callee
    deferred: bool = False  # a `partial`, which fails later, outside any `try` around it
    # The type of each argument that is a literal, by its keyword or, as a string, its index.
    literals: tuple[tuple[str, str], ...] = ()
    sole: bool = False  # the callee is the library's or `None`, so the engine has no fallback
    is_announced: bool = False  # a flag or a function of the engine tells whether the callee exists


class Use(NamedTuple):
    """One import, attribute lookup or call in the engine that reaches the library."""

    # "import", "attribute", "call", "result" (of a call), "spec" (`find_spec`), "feature-test"
    # (`hasattr`, or `getattr` with a default), or "distribution" (`importlib.metadata`).
    kind: str
    path: str
    file: str
    line: int
    when: Condition  # when the line is reached
    given: Condition  # when the expression means this path, and not another alternative
    survives: dict[str, Condition]  # for each fault, when the engine catches it and carries on
    shared: bool = False  # in other branches, the same variable holds another package's object
    shape: CallShape | None = None  # set for a call
    in_branch: bool = False  # under an `if` in a function
    rival: str = ""  # `OWN_RIVAL` or `FOREIGN_RIVAL`, if the use may be meant for that instead
    # For a result, what is done with it: ".name", "[index]", "=count" or "=-least" (unpacking),
    # "arithmetic", "passed" on, "spread" over a call's arguments or "tested". For a distribution,
    # the name that is asked for.
    operation: str = ""


class EnumCopy(NamedTuple):
    """An integer enum in the engine, which may be a copy of one in the library."""

    name: str
    file: str
    members: tuple[tuple[str, int, int], ...]  # name, value, line
    words: tuple[str, ...]  # every word of its source, comments included


class Usage(NamedTuple):
    """Everything that reading an engine found."""

    uses: list[Use]
    unresolved: list[Unresolved]
    enum_copies: list[EnumCopy]
    wrapper_findings: list[Finding]  # names missing from the engine's own wrapper modules

    @classmethod
    def from_json(cls, data: Any) -> "Usage":
        """Rebuild a `Usage` from the cache, where every tuple and set is a list."""
        uses, unresolved, enum_copies, wrapper_findings = data
        return cls(
            uses=[_use_from_json(row) for row in uses],
            unresolved=[Unresolved(*row) for row in unresolved],
            enum_copies=[
                EnumCopy(name, file, tuple(map(tuple, members)), tuple(words))
                for name, file, members, words in enum_copies
            ],
            # These findings set only the six required fields.
            wrapper_findings=[Finding(*row[:6]) for row in wrapper_findings],
        )


def _use_from_json(row: list[Any]) -> Use:
    kind, path, file, line, when, given, survives, shared, shape, in_branch, rival, operation = row
    return Use(
        kind=kind,
        path=path,
        file=file,
        line=line,
        when=from_json(when),
        given=from_json(given),
        survives={fault: from_json(cond) for fault, cond in survives.items()},
        shared=shared,
        shape=_shape_from_json(shape) if shape else None,
        in_branch=in_branch,
        rival=rival,
        operation=operation,
    )


def _shape_from_json(row: list[Any]) -> CallShape:
    shape = CallShape(*row)
    return shape._replace(
        positional=tuple(shape.positional),
        keywords=tuple((name, from_json(cond)) for name, cond in shape.keywords),
        inherited=tuple(shape.inherited),
        optional=tuple(shape.optional),
        literals=tuple((key, name) for key, name in shape.literals),
    )


def step(path: str, name: str) -> str:
    """Return the path of the attribute `name` of `path`."""
    return f"{path}.{name}" if ":" in path else f"{path}:{name}"


def split(path: str) -> tuple[str, list[str]]:
    """Split a path into the module that is imported and the names that are looked up in it."""
    module, _, names = path.partition(":")
    return module, names.split(".") if names else []


def symbol(path: str) -> str:
    """Return a path as a plain dotted name, as findings show it."""
    return path.replace(":", ".").replace(f".{INSTANCE}", "")


def call_finding(
    kind: str, use: Use, fault: str, definition: Place, details: tuple[str, ...], *, guarded: bool
) -> Finding:
    """Return a finding at a call. Its message is the function's name, followed by `fault`."""
    name = symbol(use.path)
    message = f"`{name}` {fault}"
    return Finding(kind, name, use.file, use.line, guarded, message, definition, details=details)


def exists(path: str) -> bool | str:
    """Return the fact that a path exists, or True for the package itself, which always does."""
    return f"+{path}" if ":" in path or "." in path.removeprefix(TORCH_OPS) else True


def takes(path: str, keyword: str) -> str:
    """Return the fact that a function has a parameter of this name."""
    return f"+{path}?{keyword}"


def binds(path: str, shape: CallShape) -> str:
    """Return the fact that a function accepts a call of this shape."""
    more = int(shape.more_positional or shape.more_keywords)
    words = [str(len(shape.positional)), str(more), *(name for name, _ in shape.keywords)]
    return f"+{path}!{' '.join(words)}"


def released(comparison: str) -> str:
    """Return the fact that the library's version meets a comparison, such as ">= 5.2"."""
    return f"+@version {comparison}"


def installed_as(distribution: str) -> str:
    """Return the fact that the library is installed under a distribution's name."""
    return f"+@distribution {distribution}"


def canonical(distribution: str) -> str:
    """Return a distribution's name in the one spelling by which installers compare them."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


def parse_shape(fact: str) -> CallShape:
    """Return the call's shape from the part of a `binds` fact that follows the `!`."""
    count, more, *keywords = fact.split(" ")
    named = tuple((name, True) for name in keywords)
    has_more = more == "1"
    return CallShape(("",) * int(count), named, more_positional=has_more, more_keywords=has_more)
