"""Split any Dockerfile into its instructions, each with its place in the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# The directives that stand before all else, up to one that makes a backtick the escape character.
_BACKTICK_DIRECTIVE = re.compile(
    r"(?i)(?:[ \t]*#[ \t]*(?:syntax|check)[ \t]*=.*\n)*[ \t]*#[ \t]*escape[ \t]*=[ \t]*`[ \t\r]*\n"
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


def continuation(text: str) -> str:
    """Return the pattern that continues a line of this Dockerfile.

    It matches the escape character at a line's end, with the blank lines and comments after it.
    """
    escape = "`" if _BACKTICK_DIRECTIVE.match(text) else r"\\"
    return rf"{escape}[ \t\r]*\n(?:[ \t\r]*(?:#.*)?\n)*"


def instructions(text: str) -> Iterator[Instruction]:
    """Yield the instructions of a Dockerfile in order, leaving out its comments."""
    line_break = continuation(text)
    instruction = re.compile(
        rf"""(?mx)
        ^[ \t]* (?P<keyword> [^\s\#\\`]+ )
        (?: [ \t] | (?-x:{line_break}) )*
        (?P<arguments> (?: (?-x:{line_break}) | . )* )
        """
    )
    position = 0
    while match := instruction.search(text, position):
        arguments = _joined(match["arguments"], line_break)
        position = _end_of_heredocs(text, match.end(), arguments)
        yield Instruction(
            keyword=match["keyword"].upper(),
            line=_joined(match[0], line_break),
            arguments=arguments,
            heredocs=text[match.end() : position],
            arguments_span=match.span("arguments"),
            heredocs_span=(match.end(), position),
        )


def _joined(lines: str, line_break: str) -> str:
    return re.sub(line_break, "", lines).strip()


def _end_of_heredocs(text: str, position: int, arguments: str) -> int:
    """Return where the heredocs that `arguments` opens end. Their bodies start at `position`."""
    for marker in _HEREDOC.findall(arguments):
        end = re.compile(rf"(?m)^\t*{marker}\r?$").search(text, position)
        # A marker that never comes again was not a heredoc, but a `<<` inside a quoted string.
        if end:
            position = end.end()
    return position
