"""Split any Dockerfile into its instructions, each with its place in the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# A backslash that ends a line, with the blank lines and comments that may follow it.
CONTINUATION = r"\\[ \t\r]*\n(?:[ \t\r]*(?:#.*)?\n)*"

_INSTRUCTION = re.compile(
    rf"""(?mx)
    ^[ \t]* (?P<keyword> [^\s\#\\]+ )
    (?: [ \t] | (?-x:{CONTINUATION}) )*
    (?P<arguments> (?: (?-x:{CONTINUATION}) | . )* )
    """
)
# The lookbehind passes over the shell's `<<<word` and its shifts, as in `$((1<<bits))`.
_HEREDOC = re.compile(r"(?<![<(\w])<<-?[\"']?([A-Za-z_]\w*)")


@dataclass(frozen=True)
class Instruction:
    """One instruction. The spans are offsets into the text that it was read from."""

    keyword: str  # in capitals
    line: str  # the keyword and arguments as written, with continued lines joined
    arguments: str  # the same without the keyword
    heredocs: str  # the bodies of its heredocs and their end markers, after a line break
    arguments_span: tuple[int, int]
    heredocs_span: tuple[int, int]


def instructions(text: str) -> Iterator[Instruction]:
    """Yield the instructions of a Dockerfile in order, leaving out its comments."""
    position = 0
    while match := _INSTRUCTION.search(text, position):
        arguments = _joined(match["arguments"])
        position = _end_of_heredocs(text, match.end(), arguments)
        yield Instruction(
            keyword=match["keyword"].upper(),
            line=_joined(match[0]),
            arguments=arguments,
            heredocs=text[match.end() : position],
            arguments_span=match.span("arguments"),
            heredocs_span=(match.end(), position),
        )


def _joined(lines: str) -> str:
    return re.sub(CONTINUATION, "", lines).strip()


def _end_of_heredocs(text: str, position: int, arguments: str) -> int:
    """Return where the heredocs that `arguments` opens end. Their bodies start at `position`."""
    for marker in _HEREDOC.findall(arguments):
        end = re.compile(rf"(?m)^\t*{marker}\r?$").search(text, position)
        # A marker that never comes again was not a heredoc, but a `<<` inside a quoted string.
        if end:
            position = end.end()
    return position
