"""Parse shell code with tree-sitter, and find the statements that it cannot make out."""

import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from kmatrix.pins.text import EMPTY, LocatedText

_WINDOWS_LINE_END = r"\\\r\n|\r"  # the parser does not know these
# Valid text in which the parser loses its way. It need not look inside, since `words` does that.
_OPAQUE_TEXT = re.compile(
    r"""(?<=[ ]=~[ ]).+?(?=[ ]\]\](?![^\s;]))  # the pattern of [[ $A =~ PATTERN ]]
      | (?<=:[-=])[\w.+, ]*;[\w.+, ;]*(?=\})  # the default of ${ARCHS:-gfx942;gfx950}""",
    re.VERBOSE,
)


def parse(script: LocatedText) -> tuple[LocatedText, Node]:
    """Return a script with any Windows line ends blanked, and the syntax tree of that text."""
    script = script.blanked(_WINDOWS_LINE_END)
    return script, _parse(script.value)


def unparsed_statements(script: LocatedText) -> Iterator[LocatedText]:
    """Yield each of a script's outermost statements that the parser could not make out."""
    _, root = parse(script)
    for statement in [root] if root.is_error else root.children:
        if _has_error(statement):
            yield text_of(script, statement)


def _has_error(node: Node) -> bool:
    # The parser wants a `;` in some valid code, as between `fi` and `fi`, and reads on unharmed.
    if node.is_error or (node.is_missing and node.type != ";"):
        return True
    return node.has_error and any(map(_has_error, node.children))


@lru_cache(maxsize=1024)
def _parse(code: str) -> Node:
    """Return the syntax tree of shell code."""
    # The tree counts bytes of UTF-8. With only ASCII, those are also offsets in `code`.
    ascii_only = re.sub(r"[^\x01-\x7f]", "_", code)
    simplified = _OPAQUE_TEXT.sub(lambda match: "_" * len(match[0]), ascii_only)
    return Parser(Language(tree_sitter_bash.language())).parse(simplified.encode()).root_node


def text_of(script: LocatedText, node: Node | None) -> LocatedText:
    """Return the part of a script that a node covers."""
    return script.cut(node.start_byte, node.end_byte) if node else EMPTY
