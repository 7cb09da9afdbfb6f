"""Python source, cut into definitions that are parsed only when someone asks.

Most of an engine never touches the library, and parsing is the main cost of a check. The cut
goes by indentation. Whenever a piece does not parse, the whole file is parsed in its place.
"""

import ast
import re
from bisect import bisect
from collections.abc import Iterator
from functools import cache, cached_property
from importlib.util import decode_source
from itertools import pairwise

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Node = ast.Module | Definition

_HEADER = re.compile(r"(?:async[ \t]+)?(def|class)[ \t]+(\w+)")
_HEADER_LINE = re.compile(r"(?m)^[ \t]*(?:async|def|class)\b")
_DECORATOR = re.compile(r"@(?:\w+\.)*(\w+)")
_MEMBER = re.compile(r"\n([ \t]+)(?:@|def |async def )")
_TRIPLE = re.compile("\"\"\"|'''")
_DOUBLE_TRIPLE = re.compile('"""')  # several times quicker to search for
_TOKEN = re.compile(r"""#.*|\"\"\"|'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
# A file this small costs little to parse whole, which also finds any syntax error in it.
_SMALL = 2000


class UnreadableError(Exception):
    """A file, or one definition in it, is not Python that this interpreter can parse."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line
        self.reason = f"cannot be parsed: {reason}"


class Unit:
    """A module, a class or a function. In a module's or class's tree, children may be stubs."""

    def __init__(self, kind: str, name: str, text: str, line: int, parent: "Unit | None") -> None:
        self.kind = kind
        self.name = name
        self.text = text
        self.line = line
        self.parent = parent
        self.module: Unit = parent.module if parent else self
        self.own_text = text
        self._children: dict[int, Unit] = {}
        self._node: Node | None = None
        self._is_cut = False

    @classmethod
    def of_module(cls, name: str, data: bytes) -> "Unit":
        try:
            text = decode_source(data) if b"\r" in data or not data.isascii() else data.decode()
        except (SyntaxError, ValueError, LookupError) as error:
            raise UnreadableError(1, str(error)) from error
        return cls("module", name, text, 1, None)

    @property
    def node(self) -> Node:
        if self._node is None:
            try:
                self._node, self._is_cut = self._parse_piece(), True
            except UnreadableError:
                self._children, self.own_text = {}, self.text
                self._node = self._find_in_whole()
        return self._node

    @cached_property
    def children(self) -> dict[int, "Unit"]:
        """The definitions directly inside a module or a class, by their first line."""
        if self.kind == "def":
            return {}
        for node in _definitions(self.node.body):
            line = first_line(node)
            if node.lineno in self._children:  # a stub, perhaps under a decorator that stayed
                self._children[line] = self._children.pop(node.lineno)
            else:
                text = "\n".join(self.module._lines[line - 1 : node.end_lineno])
                kind = "class" if isinstance(node, ast.ClassDef) else "def"
                self._children[line] = child = Unit(kind, node.name, text, line, self)
                child._node = node
        return self._children

    @cached_property
    def decorators(self) -> list[str]:
        """The last name of each decorator, read without parsing."""
        header = _HEADER_LINE.search(self.text)
        return _DECORATOR.findall(self.text, 0, header.start()) if header else []

    @cached_property
    def only_raises(self) -> bool:
        """Whether a function ends in `raise` and has no other way out. A stub is not one."""
        text = self.text
        if "raise " not in text or "return" in text or "yield" in text or "NotImplemented" in text:
            return False
        return isinstance(self.node.body[-1], ast.Raise)

    def forget(self) -> None:
        """Drop a function's tree. Reusing its memory is quicker than asking for more."""
        if self.kind == "def" and self._is_cut:
            self._node = None

    @property
    def scope(self) -> str:
        """The dotted name inside the module."""
        return f"{self.parent.scope}.{self.name}".lstrip(".") if self.parent else ""

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _whole(self) -> ast.Module:
        return _parse(self.text)

    def _find_in_whole(self) -> Node:
        whole = self.module._whole
        if self.parent is None:
            return whole
        for node in ast.walk(whole):
            if isinstance(node, Definition) and first_line(node) == self.line:
                return node
        raise UnreadableError(self.line, f"{self.name} is not a definition")

    def _parse_piece(self) -> Node:
        if self.parent is None and len(self.text) < _SMALL:
            return self._whole
        if self.kind != "def":
            self.own_text = self._skeleton()
        if self.parent is None:
            return _parse(self.own_text)
        indented = self.text[0] in " \t"
        lead = "if 1:" * indented + "\n" * (self.line - 1)
        found = next(_definitions(_parse(lead + self.own_text).body), None)
        if found is None:
            raise UnreadableError(self.line, f"{self.name} is not a definition")
        return found

    def _skeleton(self) -> str:
        """The text with each child cut out, and a stub of as many lines left in its place."""
        text, pieces, done, line = self.text, [], 0, self.line
        for start, end, indent, kind, name in _cut(text, in_class=self.kind == "class"):
            line += text.count("\n", done, start)
            self._children[line] = Unit(kind, name, text[start:end], line, self)
            height = text.count("\n", start, end)
            pieces += [text[done:start], f"{indent}def {name}():0", "\n" * height]
            line, done = line + height, end
        return "".join(pieces) + text[done:]


def first_line(node: Definition) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def has_word(text: str, word: str) -> bool:
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        before, after = text[start - 1 : start] if start else "", text[end : end + 1]
        if not (before.isalnum() or before == "_" or after.isalnum() or after == "_"):
            return True
        start = text.find(word, end)
    return False


def dotted(node: ast.expr) -> str:
    """`a.b.c` for a chain of attributes on a name, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def imported_module(node: ast.ImportFrom, package: str) -> str:
    """The absolute name in `from ... import`, for a file whose `__package__` is given."""
    if not node.level:
        return node.module or ""
    parts = package.split(".")
    base = parts[: max(len(parts) - node.level + 1, 0)]
    return ".".join([*base, node.module] if node.module else base)


def blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside one."""
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return []
    parts = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    return [getattr(part, field, []) for part in parts for field in ("body", "orelse", "finalbody")]


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError as error:
        raise UnreadableError(error.lineno or 1, error.msg) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise UnreadableError(1, str(error) or "nested too deeply") from error


def _definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    for node in body:
        if isinstance(node, Definition):
            yield node
        else:
            for block in blocks(node):
                yield from _definitions(block)


def _cut(text: str, *, in_class: bool) -> Iterator[tuple[int, int, str, str, str]]:
    """Start, end, indentation, kind and name of each definition at the outermost depth."""
    edges, indent = _long_string_edges(text), ""
    if in_class:
        members = (m[1] for m in _MEMBER.finditer(text) if not bisect(edges, m.start()) % 2)
        indent = next(members, "")
        if len(indent) <= len(text) - len(text.lstrip(" \t")):
            return
    lines = (match.start() + 1 for match in _line_starts(len(indent)).finditer(text))
    starts = [0, *(at for at in lines if not _continues(text, edges, at)), len(text)]
    decorated = None
    for start, end in pairwise(starts):
        if text.startswith(indent + "@", start) and not text.startswith(indent + "@ ", start):
            decorated = start if decorated is None else decorated
            continue
        if text.startswith(indent, start) and (header := _HEADER.match(text, start + len(indent))):
            yield start if decorated is None else decorated, end, indent, header[1], header[2]
        decorated = None


def _continues(text: str, edges: list[int], at: int) -> bool:
    """Whether the line that starts here is inside a long string or follows a backslash."""
    if text[at - 2] == "\\" and "#" not in text[text.rfind("\n", 0, at - 1) + 1 : at]:
        return True
    return bisect(edges, at - 1) % 2 == 1


@cache
def _line_starts(indent: int) -> re.Pattern[str]:
    return re.compile(rf"\n[ \t]{{0,{indent}}}+[^\s#)\]}}]")


def _long_string_edges(text: str) -> list[int]:
    """Where triple-quoted strings open and close, in order."""
    edges: list[int] = []
    at, triple = 0, _TRIPLE if "'''" in text else _DOUBLE_TRIPLE
    while found := triple.search(text, at):
        line_end = text.find("\n", found.end()) % (len(text) + 1)
        tokens = _TOKEN.finditer(text, max(at, text.rfind("\n", 0, found.start())), line_end)
        opener = next((token for token in tokens if token[0] in ('"""', "'''")), None)
        if opener is None:
            at = line_end
            continue
        at = _string_end(text, opener[0], opener.end())
        edges += [opener.start(), at]
    return edges


def _string_end(text: str, quotes: str, start: int) -> int:
    while (end := text.find(quotes, start)) >= 0:
        body = text[start:end]
        if (len(body) - len(body.rstrip("\\"))) % 2 == 0:
            return end + 3
        start = end + 1
    return len(text)
